/** Wakes one waiter. If nobody is waiting, the next wait returns at once. */
export class Wakeup {
  #notified = false;
  #wake: (() => void) | undefined;

  readonly notify = (): void => {
    this.#notified = true;
    this.#wake?.();
  };

  /** Returns at a notification, when the signal aborts, or after the given time. */
  async wait(ms: number, signal: AbortSignal): Promise<void> {
    if (!this.#notified && !signal.aborted) {
      const { promise, resolve } = Promise.withResolvers<void>();
      this.#wake = resolve;
      const timer = setTimeout(resolve, ms);
      signal.addEventListener("abort", this.notify);
      await promise;
      signal.removeEventListener("abort", this.notify);
      clearTimeout(timer);
    }
    this.#notified = false;
  }
}
