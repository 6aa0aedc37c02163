import { randomUUID } from "node:crypto";
import { buffer } from "node:stream/consumers";
import { type CallOptions, type Connection, longWaitMS } from "./connection.ts";
import { hasCode, JobcarError, messageOf } from "./errors.ts";
import { download } from "./files.ts";
import type { Batch, Event, FileIndex, GroupStatus, Message, Result, StartRequest } from "./schema.ts";

/** Handles one result. If `redelivered` is set, a handler may have had it before. */
export type ResultHandler = (result: Result, delivery: { redelivered: boolean }) => unknown;

export interface ReceiveOptions extends CallOptions {
  /** The most results to take, and so to acknowledge, at once. */
  limit?: number;
  /** Handles a message from a session or a job. Without it, messages are rejected. */
  onMessage?: (message: Message) => unknown;
  /** Handles an event of a watch. Events cannot be rejected, so without it they are dropped. */
  onEvent?: (event: Event) => unknown;
  /** Is told of each item whose handler has thrown. By default that is a process warning. */
  onError?: (error: unknown, item: Result | Message | Event) => void;
}

/** A sidecar counts a holder as present for 5 s after its last request. */
const renewEveryMS = 1000;

/**
 * Takes results for one caller. It is a holder: while it is present, what it has been offered
 * goes to nobody else. It must be closed.
 */
export class Receiver {
  readonly #connection: Connection;
  readonly #options: ReceiveOptions;
  readonly #holder = randomUUID();
  readonly #renewing: NodeJS.Timeout;
  #hasBatch = false;

  constructor(connection: Connection, options: ReceiveOptions) {
    this.#connection = connection;
    this.#options = options;
    this.#renewing = setInterval(() => this.#hasBatch && connection.send("hold", { holder: this.#holder }), renewEveryMS);
  }

  /** Ends a request that still waits, and lets others have what was not acknowledged. */
  close(): void {
    clearInterval(this.#renewing);
    this.#connection.send("hold", { holder: this.#holder, release: true });
  }

  /** Starts a job in the foreground, where no inbox can take its result first. */
  async run(params: StartRequest): Promise<Result> {
    const reply = await this.#connection.call("start", { ...params, holder: this.#holder }, this.#options.signal);
    return reply.result ? this.#consume(reply.result, reply.delivery_id) : this.wait(reply.job_id);
  }

  async wait(job_id: string): Promise<Result> {
    const { signal } = this.#options;
    for (;;) {
      const reply = await this.#connection.callThroughOutage(
        "wait",
        { job_id, timeout_ms: longWaitMS, holder: this.#holder },
        signal,
      );
      if (reply.timed_out) continue;
      return this.#consume(reply.result ?? (await this.#connection.call("result", { job_id }, signal)), reply.delivery_id);
    }
  }

  async waitGroup(name: string, handle: ResultHandler): Promise<GroupStatus> {
    const params = { name, timeout_ms: longWaitMS, limit: this.#options.limit, holder: this.#holder };
    for (;;) {
      const reply = await this.#connection.callThroughOutage("group_wait", params, this.#options.signal);
      await this.#deliver(reply, handle);
      const { group, done, total, completed, failed, cancelled } = reply;
      if (done && !reply.more) return { group, done, total, completed, failed, cancelled };
      if (!reply.delivery_id && !reply.timed_out && !done)
        throw new JobcarError("not_found", `the conversation of group ${name} is over`);
    }
  }

  /** Returns only by throwing. It stays with the conversation that it began in. */
  async follow(handle: ResultHandler): Promise<never> {
    const { limit, signal } = this.#options;
    const { epoch } = await this.#connection.callThroughOutage("session_show", {}, signal);
    const params = { wait_ms: longWaitMS, following: Date.now() * 1e6, limit, epoch, holder: this.#holder };
    for (;;) {
      const batch = await this.#connection.callThroughOutage("inbox", params, signal);
      await this.#deliver(batch, handle);
      if (!batch.delivery_id && (await this.#connection.callThroughOutage("session_show", {}, signal)).epoch !== epoch) {
        throw new JobcarError("not_found", `the conversation of this inbox, epoch ${epoch}, is over`);
      }
    }
  }

  async #consume(result: Result, delivery_id: string | undefined): Promise<Result> {
    this.#hasBatch = delivery_id !== undefined;
    await this.#complete(result);
    if (delivery_id) await this.#acknowledge(delivery_id, []);
    return result;
  }

  async #deliver(batch: Batch, handle: ResultHandler): Promise<void> {
    if (!batch.delivery_id) return;
    this.#hasBatch = true;
    const { onEvent, onMessage = refuseMessage } = this.#options;
    const rejected: string[] = [];
    for (const event of batch.events ?? []) await this.#succeeds(event, () => onEvent?.(event));
    for (const message of batch.messages ?? []) {
      if (!(await this.#succeeds(message, () => onMessage(message)))) rejected.push(message.id);
    }
    const delivery = { redelivered: batch.redelivered === true };
    for (const result of batch.results) {
      await this.#complete(result);
      if (!(await this.#succeeds(result, () => handle(result, delivery)))) rejected.push(result.notice_id ?? result.job_id);
    }
    await this.#acknowledge(batch.delivery_id, rejected);
  }

  async #succeeds(item: Result | Message | Event, handle: () => unknown): Promise<boolean> {
    try {
      await handle();
      return true;
    } catch (error) {
      // The caller is leaving, which is no fault of the item. Its batch is offered again.
      this.#options.signal?.throwIfAborted();
      this.#connection.closed.throwIfAborted();
      (this.#options.onError ?? warn)(error, item);
      return false;
    }
  }

  /** Takes no signal: the caller has had the batch, so one that is leaving must still say so. */
  async #acknowledge(delivery_id: string, reject: string[]): Promise<void> {
    try {
      await this.#connection.callThroughOutage("ack", { delivery_id, reject });
    } catch (error) {
      if (!hasCode(error, "not_found")) throw error; // else its results were forgotten or adopted meanwhile
    }
    this.#hasBatch = false;
  }

  /** Fills in the data and the list of files that a result only points to. */
  async #complete(result: Result): Promise<void> {
    const { structured } = result;
    if (structured?.data_uri) {
      const { value, failure } = await this.#readJSON(structured.data_uri);
      structured.data = value ?? null;
      structured.data_error = failure;
    }
    if (result.files_uri) {
      const { value, failure } = await this.#readJSON<FileIndex>(result.files_uri);
      result.files = value?.files ?? result.files;
      result.files_error = failure;
    }
  }

  /** What has gone with its runner is a failure, and does not hold up the result. */
  async #readJSON<T>(uri: string): Promise<{ value?: T; failure?: string }> {
    const { signal } = this.#options;
    try {
      const text = await buffer(download((offset) => this.#connection.callPatiently("read", { uri, offset }, signal)));
      return { value: JSON.parse(text.toString()) };
    } catch (error) {
      signal?.throwIfAborted();
      this.#connection.closed.throwIfAborted();
      return { failure: messageOf(error) };
    }
  }
}

function refuseMessage(): never {
  throw new Error("there is no onMessage");
}

function warn(error: unknown, item: Result | Message | Event): void {
  const id = "id" in item ? item.id : item.job_id;
  const advice = "event" in item && "text" in item ? "" : `; \`jobcar adopt ${id}\` delivers it again`;
  process.emitWarning(`the handler of ${id} failed: ${messageOf(error)}${advice}`, "JobcarWarning");
}
