import { setImmediate } from "node:timers/promises";
import type { Connection } from "./connection.ts";
import type { Finish } from "./schema.ts";

interface Batch {
  tasks: Finish[];
  bytes: number;
  answered: Promise<unknown>;
}

/** Sends a worker's finishes. Those that come during one request share the next. */
export class Finisher {
  readonly #connection: Connection;
  readonly #signal: AbortSignal;
  #open: Batch | undefined; // not sent yet
  #last: Promise<unknown> = Promise.resolve();

  constructor(connection: Connection, signal: AbortSignal) {
    this.#connection = connection;
    this.#signal = signal;
  }

  /** Returns once the sidecar has answered. A refusal needs no action: the task has ended in another way. */
  async finish(finish: Finish): Promise<void> {
    const bytes = Buffer.byteLength(JSON.stringify(finish));
    if (!this.#open || this.#open.bytes + bytes > this.#connection.pieceSize) this.#open = this.#newBatch();
    this.#open.tasks.push(finish);
    this.#open.bytes += bytes;
    await this.#open.answered;
  }

  #newBatch(): Batch {
    const send = async () => {
      await setImmediate(); // lets quick handlers of the same take catch up
      if (this.#open === batch) this.#open = undefined;
      return this.#connection.callThroughOutage("work_finish", { tasks: batch.tasks }, this.#signal);
    };
    const batch: Batch = { tasks: [], bytes: 0, answered: this.#last.then(send, send) };
    this.#last = batch.answered;
    return batch;
  }
}
