import { buffer } from "node:stream/consumers";
import type { Connection } from "./connection.ts";
import { hasCode, JobcarError, messageOf } from "./errors.ts";
import { download, type FileToSend, inMemory } from "./files.ts";
import type { Finish, Task, WorkWriteParams } from "./schema.ts";

/** A task while its handler works on it. */
export interface ActiveTask<Input = unknown> extends Task {
  input: Input;
  /** Aborts when the job is stopped, times out or is lost, and when the worker's own signal does. */
  signal: AbortSignal;
  /** Adds a line to the job's output, within a second. */
  log(line: string): void;
  /** Returns one of its `files`. */
  readFile(name: string): Promise<Buffer>;
  /** Sends a file that comes back to the job's owner, with its result. */
  returnFile(file: FileToSend): Promise<void>;
}

/** One attempt of a job, from its take until its finish. */
export class Attempt {
  readonly ref: { job_id: string; attempt: number };
  readonly #task: Task;
  readonly #connection: Connection;
  readonly #lasting: AbortSignal;
  readonly #stopping = new AbortController();
  #output = ""; // not sent yet
  #sending = Promise.resolve();

  /** `lasting` outlives the handler's signal, so that what a stopped task writes is kept. */
  constructor(task: Task, connection: Connection, lasting: AbortSignal) {
    this.ref = { job_id: task.job_id, attempt: task.attempt };
    this.#task = task;
    this.#connection = connection;
    this.#lasting = lasting;
  }

  stop(reason: unknown = new JobcarError("not_found", "the task was stopped, has timed out, or has lost its lease")): void {
    this.#stopping.abort(reason);
  }

  /** Calls the handler, and returns its outcome. */
  async run<Input>(handle: (task: ActiveTask<Input>) => unknown): Promise<Outcome> {
    const { signal } = this.#stopping;
    const pieceAt = (name: string, offset: number) =>
      this.#connection.callThroughOutage("work_read", { job_id: this.ref.job_id, name, offset }, signal);
    const task: ActiveTask<Input> = {
      ...this.#task,
      input: this.#task.input as Input,
      signal,
      log: (line) => {
        this.#output += `${line}\n`;
      },
      readFile: (name) => buffer(download((offset) => pieceAt(name, offset))),
      returnFile: async ({ content, name, executable }) => {
        if (!name) throw new JobcarError("invalid_argument", "a file needs a name");
        await this.#write(content, { name, executable });
      },
    };
    try {
      return { json: JSON.stringify((await handle(task)) ?? undefined) };
    } catch (error) {
      if (error instanceof Error && error.stack) task.log(error.stack);
      return { error: messageOf(error) || "the handler failed" };
    }
  }

  /** Sends what has been logged, after whatever is still being sent. */
  sendOutput(): Promise<void> {
    const output = this.#output;
    if (output === "") return this.#sending;
    this.#output = "";
    this.#sending = this.#sending.then(async () => {
      for (const text of slices(output, this.#smallChars * 2)) {
        await this.#connection.callThroughOutage(
          "work_beat",
          { ids: [this.ref.job_id], attempt: this.ref.attempt, output: text },
          this.#lasting,
        );
      }
    });
    return this.#sending;
  }

  /** Returns a small finish, after sending ahead whatever is large. */
  async prepareFinish({ json, error }: Outcome): Promise<Finish> {
    const finish: Finish = { ...this.ref };
    if (error !== undefined) [finish.error] = slices(error, this.#smallChars);
    await (this.#output.length > this.#smallChars ? this.sendOutput() : this.#sending);
    finish.output = this.#output;
    this.#output = "";
    if (json === undefined) return finish;
    if (json.length > this.#smallChars) return this.sendDataAhead(finish, json);
    return { ...finish, data: JSON.parse(json) };
  }

  /** Returns the finish without its data. Data that the sidecar refuses turns it into a failure. */
  async sendDataAhead(finish: Finish, json: string): Promise<Finish> {
    try {
      await this.#write(json, {});
    } catch (error) {
      if (hasCode(error, "resource_exhausted"))
        return { ...finish, data: undefined, error: `its data was refused: ${error.message}` };
      if (!hasCode(error, "not_found")) throw error; // if it is too late, the finish is told so
    }
    return { ...finish, data: undefined };
  }

  /** JSON may take six bytes for a character, and a finish has two texts. */
  get #smallChars(): number {
    return Math.floor(this.#connection.pieceSize / 12);
  }

  async #write(content: string | Uint8Array, file: Pick<WorkWriteParams, "name" | "executable">): Promise<void> {
    let offset = 0;
    for await (const piece of inMemory(content).pieces(this.#connection.pieceSize)) {
      await this.#connection.callThroughOutage(
        "work_write",
        { ...this.ref, ...file, offset, data: piece.toString("base64") },
        this.#lasting,
      );
      offset += piece.length;
    }
  }
}

/** What a handler has returned, if anything, or else what it has thrown. */
interface Outcome {
  json?: string;
  error?: string;
}

/** Cuts text into parts of at most `length`, and never inside a surrogate pair. */
function* slices(text: string, length: number): Generator<string> {
  for (let at = 0; at < text.length; ) {
    const cutsPair = (text.codePointAt(at + length - 1) ?? 0) > 0xffff;
    const end = at + length - (cutsPair ? 1 : 0);
    yield text.slice(at, end);
    at = end;
  }
}
