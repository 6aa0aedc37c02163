import { randomUUID } from "node:crypto";
import { type Connection, isDraining, longWaitMS } from "./connection.ts";
import { hasCode, JobcarError } from "./errors.ts";
import { Finisher } from "./finisher.ts";
import type { Task } from "./schema.ts";
import { type ActiveTask, Attempt } from "./task.ts";
import { Wakeup } from "./wakeup.ts";

/** Does one task. What it returns becomes, as JSON, the job's structured output. If it throws, the job fails. */
export type TaskHandler<Input = unknown> = (task: ActiveTask<Input>) => unknown;

export interface WorkOptions {
  pool: string;
  /** The most tasks that it has at once. Default: 1. */
  concurrency?: number;
  /** How long after the worker's death its tasks are lost. Default: 30000. */
  lease_ms?: number;
  /** Has the worker take no more tasks, finish those that it has, and return. */
  drain?: AbortSignal;
  /** Also aborts the handlers' signals. A task whose handler then throws becomes `lost`, so that its owner can retry it. */
  signal?: AbortSignal;
}

/** Bounds each thing that a worker still tells its sidecar when it is leaving. */
const leaveTimeoutMS = 5000;

/** Takes tasks from a pool, keeps their leases, and finishes them. */
export class Worker<Input> {
  readonly #connection: Connection;
  readonly #handle: TaskHandler<Input>;
  readonly #pool: string;
  readonly #concurrency: number;
  readonly #leaseMS: number;
  readonly #finisher: Finisher;
  /** The attempts whose finish has not been answered. Two of them may be of one job. */
  readonly #attempts = new Map<Attempt, Promise<void>>();
  readonly #freed = new Wakeup();

  // These end in this order: first the takes, then the handlers, and last the beats and finishes.
  readonly #taking: AbortSignal;
  readonly #handling: AbortSignal;
  readonly #lasting = new AbortController();
  readonly #failure = new AbortController();

  constructor(connection: Connection, options: WorkOptions, handle: TaskHandler<Input>) {
    const { pool, concurrency = 1, lease_ms = 30_000, signal, drain } = options;
    for (const [name, value] of Object.entries({ concurrency, lease_ms })) {
      if (!Number.isInteger(value) || value < 1)
        throw new JobcarError("invalid_argument", `${name} must be a whole number above 0`);
    }
    this.#connection = connection;
    this.#handle = handle;
    this.#pool = pool;
    this.#concurrency = concurrency;
    this.#leaseMS = lease_ms;
    this.#finisher = new Finisher(connection, this.#lasting.signal);
    this.#handling = AbortSignal.any([this.#failure.signal, connection.closed, ...(signal ? [signal] : [])]);
    this.#taking = AbortSignal.any([this.#handling, ...(drain ? [drain] : [])]);
  }

  async run(): Promise<void> {
    const presence = this.#connection.answerPings();
    const stopHandlers = () => {
      for (const attempt of this.#attempts.keys()) attempt.stop(this.#handling.reason);
      setTimeout(() => this.#lasting.abort(this.#handling.reason), leaveTimeoutMS).unref();
    };
    this.#handling.addEventListener("abort", stopHandlers);
    // The answer to a beat is also how a worker hears of a stop, so it beats at least each second.
    const beating = setInterval(() => this.#beatAll(), Math.min(this.#leaseMS / 4, 1000));
    await this.#takeAll(presence.subject).catch(this.#fail);
    presence.stop();
    await Promise.all(this.#attempts.values());
    clearInterval(beating);
    this.#handling.removeEventListener("abort", stopHandlers);
    this.#lasting.abort();
    this.#handling.throwIfAborted();
  }

  readonly #fail = (error: unknown): void => this.#failure.abort(error);

  async #takeAll(presence: string): Promise<void> {
    while (!this.#taking.aborted) {
      const max = this.#concurrency - this.#attempts.size;
      if (max === 0) {
        await this.#freed.wait(longWaitMS, this.#taking);
        continue;
      }
      const take = { pool: this.#pool, max, lease_ms: this.#leaseMS, wait_ms: longWaitMS, presence, request_id: randomUUID() };
      let tasks: Task[];
      try {
        ({ tasks } = await this.#connection.callThroughOutage("work_take", take, this.#taking));
      } catch (error) {
        if (isDraining(error)) return;
        if (!this.#taking.aborted) throw error;
        // The sidecar would go on waiting for tasks, and may just have claimed some.
        const last = this.#connection.call("work_take", { ...take, cancel: true }, AbortSignal.timeout(leaveTimeoutMS));
        ({ tasks } = await last.catch(() => ({ tasks: [] })));
      }
      for (const task of tasks) this.#start(task);
    }
  }

  #start(task: Task): void {
    const attempt = new Attempt(task, this.#connection, this.#lasting.signal);
    if (this.#handling.aborted) attempt.stop(this.#handling.reason);
    const forget = () => {
      this.#attempts.delete(attempt);
      this.#freed.notify();
    };
    // The handler runs only once the attempt is listed, since it may abort the worker at once.
    const work = Promise.resolve().then(() => this.#workOn(attempt));
    this.#attempts.set(attempt, work.catch(this.#fail).finally(forget));
  }

  async #workOn(attempt: Attempt): Promise<void> {
    const outcome = await attempt.run(this.#handle);
    if (outcome.error !== undefined && this.#handling.aborted) return; // the worker is leaving, which is no fault of the task
    const finish = await attempt.prepareFinish(outcome);
    try {
      await this.#finisher.finish(finish);
    } catch (error) {
      // One task's data may be nested more deeply than a request may be. Sent as bytes, it concerns only its own job.
      if (!hasCode(error, "invalid_argument")) throw error;
      const hasData = finish.data !== undefined;
      await this.#finisher.finish(hasData ? await attempt.sendDataAhead(finish, JSON.stringify(finish.data)) : finish);
    }
  }

  #beatAll(): void {
    const bytesPerID = 40;
    const idsPerBeat = Math.floor(this.#connection.pieceSize / bytesPerID);
    for (const [number, attempts] of Map.groupBy(this.#attempts.keys(), (attempt) => attempt.ref.attempt)) {
      for (let at = 0; at < attempts.length; at += idsPerBeat) void this.#beat(number, attempts.slice(at, at + idsPerBeat));
    }
    for (const attempt of this.#attempts.keys()) attempt.sendOutput().catch(this.#fail);
  }

  /** Through an outage it tries for as long as a lease lasts. Then these leases are over. */
  async #beat(number: number, attempts: Attempt[]): Promise<void> {
    const ids = attempts.map((attempt) => attempt.ref.job_id);
    const overdue = new AbortController();
    const timer = setTimeout(() => overdue.abort(), this.#leaseMS);
    const signal = AbortSignal.any([this.#lasting.signal, overdue.signal]);
    const { stop } = await this.#connection
      .callThroughOutage("work_beat", { ids, attempt: number }, signal)
      .catch(() => ({ stop: ids }));
    clearTimeout(timer);
    const toStop = new Set(stop);
    for (const attempt of attempts) {
      if (toStop.has(attempt.ref.job_id) && this.#attempts.has(attempt)) attempt.stop();
    }
  }
}
