import { buffer } from "node:stream/consumers";
import { type CallOptions, Connection, type Op, type Reply, type Request } from "./connection.ts";
import { download, inMemory, type JobOptions, Uploader } from "./files.ts";
import type { ConnectOptions } from "./locate.ts";
import { type ReceiveOptions, Receiver, type ResultHandler } from "./receiver.ts";
import type { GroupStartReply, GroupStatus, Result, StartReply, Until } from "./schema.ts";
import { type TaskHandler, Worker, type WorkOptions } from "./worker.ts";

interface Repeatable {
  /** A key that makes a repeat, also by another process, return the first one's outcome and run nothing. */
  request_id?: string;
}

/** The options of a group, and the defaults of its jobs. */
export interface GroupOptions extends JobOptions, Repeatable {
  /** When to cancel the rest and release the results. Default: "all". */
  until?: Until;
}

/** Connects to a session's sidecar. Unless `server` is given, it starts the sidecar if need be. */
export async function connect(options: ConnectOptions = {}): Promise<Client> {
  const connection = await Connection.open(options);
  try {
    await connection.call("session_show", {}); // once called over NATS, a sidecar does not leave for being idle
  } catch (error) {
    await connection.close();
    throw error;
  }
  return new Client(connection);
}

/** Acts as one session. Its calls may run side by side, and outlast a restart of the sidecar or the server. */
export class Client {
  readonly #connection: Connection;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  get session(): string {
    return this.#connection.session;
  }

  /** Performs any operation. It acknowledges nothing. */
  async call<O extends Op>(op: O, params: Request<O>, { signal }: CallOptions = {}): Promise<Reply<O>> {
    return this.#connection.call(op, params, signal);
  }

  /** Starts a job in the background. Its result goes to `wait`, or else to the inbox. */
  async start(job: JobOptions & Repeatable, { signal }: CallOptions = {}): Promise<StartReply> {
    const params = await new Uploader(this.#connection, signal).attachAll(job);
    return this.#connection.call("start", { ...params, background: true }, signal);
  }

  /** Starts a job, and consumes and returns its result. */
  async run(job: JobOptions & Repeatable, options: CallOptions = {}): Promise<Result> {
    const params = await new Uploader(this.#connection, options.signal).attachAll(job);
    return this.#receive(options, (receiver) => receiver.run(params));
  }

  /** Waits for a job, and returns its result. That consumes it, unless another call already has. */
  wait(jobID: string, options: CallOptions = {}): Promise<Result> {
    return this.#receive(options, (receiver) => receiver.wait(jobID));
  }

  /** Starts all of the jobs, or none. */
  async startGroup(name: string, jobs: Iterable<JobOptions>, options: GroupOptions & CallOptions = {}): Promise<GroupStartReply> {
    const { signal, ...defaults } = options;
    const uploader = new Uploader(this.#connection, signal);
    const params = { ...(await uploader.attachAll(defaults)), name };
    let lines = "";
    for (const job of jobs) lines += `${JSON.stringify(await uploader.attachFiles(job))}\n`;
    if (!uploader.isLarge(lines)) return this.#connection.call("group_start", { ...params, jobs: lines || [] }, signal);
    return this.#connection.call(
      "group_start",
      { ...params, jobs_upload: await uploader.upload(inMemory(lines), { jobs: true }) },
      signal,
    );
  }

  /** Waits until a group is done, and gives each of its results to the handler, as `inbox` does. */
  waitGroup(name: string, handle: ResultHandler, options: ReceiveOptions = {}): Promise<GroupStatus> {
    return this.#receive(options, (receiver) => receiver.waitGroup(name, handle));
  }

  /**
   * Gives each result to the handler as it comes, one at a time, and returns when the signal aborts.
   * A batch is acknowledged once all of it has been handled. A result whose handler throws is
   * rejected: it becomes a dead letter, and holds up no other.
   */
  inbox(handle: ResultHandler, options: ReceiveOptions = {}): Promise<void> {
    const following = this.#receive(options, (receiver) => receiver.follow(handle));
    return untilAborted(following, options.signal);
  }

  /** Takes tasks from a pool, and calls the handler for each. It returns once it has been drained or aborted. */
  async work<Input = unknown>(options: WorkOptions, handle: TaskHandler<Input>): Promise<void> {
    return untilAborted(new Worker(this.#connection, options, handle).run(), options.signal);
  }

  /** Yields the bytes at a pointer, such as `artifact://ID/NAME`, `patch://ID` or an image's `data_uri`. */
  read(uri: string, { signal }: CallOptions = {}): AsyncGenerator<Buffer> {
    return download((offset) => this.#connection.call("read", { uri, offset }, signal));
  }

  /** Returns one of a result's `files`. */
  readFile(jobID: string, name: string, options: CallOptions = {}): Promise<Buffer> {
    return buffer(this.read(`artifact://${jobID}/${name}`, options));
  }

  /** Ends the connection, and fails the calls in progress. The sidecar and its jobs go on. */
  close(): Promise<void> {
    return this.#connection.close();
  }

  async #receive<T>(options: ReceiveOptions, use: (receiver: Receiver) => Promise<T>): Promise<T> {
    const receiver = new Receiver(this.#connection, options);
    try {
      return await use(receiver);
    } finally {
      receiver.close();
    }
  }
}

/** An abort is how a loop is meant to end, and so is no error. */
async function untilAborted(loop: Promise<void>, signal: AbortSignal | undefined): Promise<void> {
  try {
    await loop;
  } catch (error) {
    if (!signal?.aborted || error !== signal.reason) throw error;
  }
}
