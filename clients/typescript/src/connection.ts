import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { AuthorizationError, connect, createInbox, headers, type NatsConnection } from "@nats-io/transport-node";
import { hasCode, JobcarError, messageOf } from "./errors.ts";
import { Exchange, piecesHeader } from "./exchange.ts";
import { type ConnectOptions, type Location, locate } from "./locate.ts";
import type { Failure, Operations, ServingReply } from "./schema.ts";

/** The name of an operation. */
export type Op = keyof Operations;
export type Request<O extends Op> = Operations[O]["request"];
export type Reply<O extends Op> = Operations[O]["reply"];

export interface CallOptions {
  /** Stops the waiting. What the call has started goes on. */
  signal?: AbortSignal;
}

/** The length of one blocking request, of a caller that waits for good. */
export const longWaitMS = 3_600_000;

// While a reply is overdue, the sidecar is asked at doubling intervals whether it has the request.
const firstProbeMS = 400;
const maxProbeIntervalMS = 10_000;
const probeTimeoutMS = 2000;

/** The parameter by which a sidecar knows a repeat, for each operation that must not happen twice. */
const repeatKeys: Partial<Record<Op, string>> = {
  start: "request_id",
  group_start: "request_id",
  daemon_start: "call",
  daemon_restart: "call",
  input: "request_id",
  hub_send: "request_id",
  session_new: "request_id",
  work_take: "request_id",
  work_beat: "request_id",
};

/** Carries requests to one session's sidecar, and sends again those that may have been lost. */
export class Connection {
  readonly session: string;
  readonly #nats: NatsConnection;
  readonly #location: Location;
  readonly #outageMS: number;
  readonly #closing = new AbortController();
  readonly #replyPrefix: string;
  readonly #exchanges = new Map<string, Exchange>(); // by reply subject
  #sent = 0;
  #starting: Promise<void> | undefined;

  static async open(options: ConnectOptions): Promise<Connection> {
    const location = await locate(options);
    const { session } = location;
    const defaults = { name: `jobcar-client ${session}`, maxReconnectAttempts: -1, reconnectTimeWait: 250, pingInterval: 10_000 };
    try {
      const nats = await connect({ ...defaults, ...location.nats, ...options.nats, inboxPrefix: `_INBOX.${session}` });
      return new Connection(nats, location, options.outage_ms ?? 15_000);
    } catch (cause) {
      throw connectionError(cause);
    }
  }

  private constructor(nats: NatsConnection, location: Location, outageMS: number) {
    this.session = location.session;
    this.#nats = nats;
    this.#location = location;
    this.#outageMS = outageMS;
    this.#replyPrefix = createInbox(`_INBOX.${this.session}`);
    setMaxListeners(0, this.#closing.signal);
    nats.subscribe(`${this.#replyPrefix}.*`, {
      callback: (cause, message) => {
        if (cause)
          this.#closing.abort(
            new JobcarError("permission_denied", `the credentials are not for session ${this.session}`, { cause }),
          );
        else this.#exchanges.get(message.subject)?.receive(message);
      },
    });
    // A sidecar that announces itself has seen none of the earlier requests.
    nats.subscribe(`_JOBCAR.arrival.${this.session}.${this.session}`, { callback: () => this.#wakeAll() });
    void this.#watchStatus();
  }

  /** Aborts, with the reason, when no more calls can be made. */
  get closed(): AbortSignal {
    return this.#closing.signal;
  }

  /** How many bytes of a file fit in one request. */
  get pieceSize(): number {
    return Math.min(256 * 1024, Math.floor(this.#maxPayload / 2));
  }

  get #maxPayload(): number {
    return this.#nats.info?.max_payload ?? 1024 * 1024;
  }

  async close(): Promise<void> {
    this.#closing.abort(new JobcarError("unavailable", "the client is closed"));
    await this.#nats.close();
    await this.#starting?.catch(() => {});
  }

  /** Performs an operation. It fails if the sidecar stays away for `outage_ms`. */
  call<O extends Op>(op: O, params: Request<O>, signal?: AbortSignal): Promise<Reply<O>> {
    return this.#request(op, encode(op, params), this.#outageMS, signal);
  }

  /** Is like `call`, but waits for as long as the sidecar is away. */
  callPatiently<O extends Op>(op: O, params: Request<O>, signal?: AbortSignal): Promise<Reply<O>> {
    return this.#request(op, encode(op, params), Number.POSITIVE_INFINITY, signal);
  }

  /** Is like `callPatiently`, and also asks again while the sidecar answers `unavailable`. */
  async callThroughOutage<O extends Op>(op: O, params: Request<O>, signal?: AbortSignal): Promise<Reply<O>> {
    const body = encode(op, params);
    for (let delay = 50; ; delay = Math.min(2 * delay, 1000)) {
      try {
        return await this.#request(op, body, Number.POSITIVE_INFINITY, signal);
      } catch (error) {
        if (!hasCode(error, "unavailable") || isDraining(error) || this.closed.aborted || signal?.aborted) throw error;
      }
      await sleep(delay);
    }
  }

  /** Sends a request once, and does not wait for its reply. */
  send<O extends Op>(op: O, params: Request<O>): void {
    if (!this.closed.aborted) this.#publish(op, encode(op, params), `${this.#replyPrefix}.unread`);
  }

  /** Answers every request on a new subject, until `stop`. */
  answerPings(): { subject: string; stop: () => void } {
    const subject = createInbox(`_INBOX.${this.session}`);
    const subscription = this.#nats.subscribe(subject, { callback: (error, message) => void (error ?? message.respond()) });
    return { subject, stop: () => subscription.unsubscribe() };
  }

  async #request<R>(op: Op, body: Buffer, outageMS: number, signal: AbortSignal | undefined): Promise<R> {
    const headerRoom = 100;
    if (body.length + headerRoom > this.#maxPayload) {
      throw new JobcarError(
        "resource_exhausted",
        `the request has ${body.length} bytes, and the server's max_payload is ${this.#maxPayload}`,
      );
    }
    const ending = signal ? AbortSignal.any([signal, this.closed]) : this.closed;
    ending.throwIfAborted();
    const replyTo = `${this.#replyPrefix}.${++this.#sent}`;
    const exchange = new Exchange();
    this.#exchanges.set(replyTo, exchange);
    try {
      this.#publish(op, body, replyTo);
      let silentSince: number | undefined;
      for (let interval = firstProbeMS; ; interval = Math.min(2 * interval, maxProbeIntervalMS)) {
        await exchange.wakeup.wait(interval, ending);
        const serving = exchange.reply === undefined && !ending.aborted && (await this.#isServing(replyTo));
        if (exchange.reply !== undefined) return decode(exchange.reply);
        ending.throwIfAborted();
        if (serving === false) this.#publish(op, body, replyTo);
        if (serving !== undefined) {
          silentSince = undefined;
          continue;
        }
        silentSince ??= performance.now();
        if (performance.now() - silentSince >= outageMS) throw this.#absent();
        await this.#startSidecar();
        interval = firstProbeMS;
      }
    } finally {
      this.#exchanges.delete(replyTo);
    }
  }

  #subject(op: Op): string {
    return `jobcar.req.${this.session}.${this.session}.${op}`;
  }

  #publish(op: Op, body: Buffer, reply: string): void {
    const header = headers();
    header.set("Jobcar-Resend", "true");
    header.set(piecesHeader, "true");
    this.#nats.publish(this.#subject(op), body, { reply, headers: header });
  }

  /** Returns undefined if no sidecar answers. The question cannot overtake the request, nor its answer the reply. */
  async #isServing(reply: string): Promise<boolean | undefined> {
    try {
      const answer = await this.#nats.request(this.#subject("serving"), encode("serving", { reply }), {
        timeout: probeTimeoutMS,
      });
      return answer.json<ServingReply>().serving === true;
    } catch {
      return undefined;
    }
  }

  /** Starts a home's sidecar, once for all the calls that miss it. Its broker may then have another port. */
  async #startSidecar(): Promise<void> {
    this.#starting ??= this.#location
      .start?.()
      .then((servers) => this.#nats.setServers(servers))
      .finally(() => {
        this.#starting = undefined;
      });
    try {
      await this.#starting;
    } catch (error) {
      if (!hasCode(error, "unavailable")) throw error;
    }
  }

  #absent(): JobcarError {
    const advice = `start one with \`jobcar --session ${this.session} up\``;
    return new JobcarError(
      "unavailable",
      `no sidecar answers for ${this.session}; ${advice}. One that is only stalled may yet act on the request`,
    );
  }

  #wakeAll(): void {
    for (const exchange of this.#exchanges.values()) exchange.wakeup.notify();
  }

  async #watchStatus(): Promise<void> {
    for await (const status of this.#nats.status()) {
      if (status.type === "reconnect") this.#wakeAll();
    }
    this.#closing.abort(connectionError((await this.#nats.closed()) ?? "the connection is closed"));
  }
}

export function isDraining(error: unknown): boolean {
  return hasCode(error, "unavailable") && error.message.startsWith("the sidecar is draining");
}

function connectionError(cause: unknown): JobcarError {
  const code = cause instanceof AuthorizationError ? "permission_denied" : "unavailable";
  return new JobcarError(code, `cannot reach the NATS server: ${messageOf(cause)}`, { cause });
}

function encode(op: Op, params: object): Buffer {
  const fields: Record<string, unknown> = { ...params };
  const key = repeatKeys[op];
  if (key) fields[key] ||= randomUUID();
  return Buffer.from(JSON.stringify(fields));
}

function decode<R>(body: string): R {
  const reply = JSON.parse(body);
  const { error } = reply as Partial<Failure>;
  if (error) throw new JobcarError(error.code, error.message);
  return reply;
}
