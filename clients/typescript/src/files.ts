import { randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import { readdir, stat } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import type { Connection } from "./connection.ts";
import { JobcarError } from "./errors.ts";
import type { GroupJob, InputFile, Text, UploadParams } from "./schema.ts";

export interface FileToSend {
  /** Its path among the job's files, with slashes. */
  name: string;
  content: string | Uint8Array;
  executable?: boolean;
}

/** The parameters of a job. Its files and stdin may be larger than a request. */
export interface JobOptions extends Omit<GroupJob, "files" | "background"> {
  /** Files or folders on this machine. The job finds each under its base name. */
  file?: string[];
  files?: FileToSend[];
}

/** Bytes that can be read a piece at a time. */
interface Source {
  size: number;
  pieces(pieceSize: number): Iterable<Buffer> | AsyncIterable<Buffer>;
}

type NamedSource = Source & Omit<FileToSend, "content">;

/** Has at least one piece, so that an empty file is sent too. */
export function inMemory(content: string | Uint8Array): Source {
  const bytes =
    typeof content === "string" ? Buffer.from(content) : Buffer.from(content.buffer, content.byteOffset, content.length);
  return {
    size: bytes.length,
    *pieces(pieceSize) {
      for (let at = 0; at === 0 || at < bytes.length; at += pieceSize) yield bytes.subarray(at, at + pieceSize);
    },
  };
}

async function* onDisk(path: string, name: string): AsyncGenerator<NamedSource> {
  const info = await stat(path);
  if (info.isFile()) {
    const pieces = (highWaterMark: number) => createReadStream(path, { highWaterMark });
    yield { name, size: info.size, executable: (info.mode & 0o100) !== 0, pieces };
    return;
  }
  for (const entry of await readdir(path, { withFileTypes: true })) {
    const inner = join(path, entry.name);
    // To follow a link could send something from outside the folder.
    if (!entry.isFile() && !entry.isDirectory())
      throw new JobcarError("invalid_argument", `file: ${inner} is not a regular file or a folder`);
    yield* onDisk(inner, `${name}/${entry.name}`);
  }
}

/** The sidecar syncs each upload, so one at a time would wait for the disk once for each file. */
const uploadsAtOnce = 32;

/** Returns what each of the sends returns, in their order. After a failure it begins no other. */
async function sideBySide<T>(sends: (() => Promise<T>)[]): Promise<T[]> {
  const sent: T[] = [];
  // A loop that throws closes a generator, and so ends the other loops.
  const queue = (function* () {
    yield* sends.entries();
  })();
  const sendRest = async () => {
    for (const [index, send] of queue) sent[index] = await send();
  };
  await Promise.all(Array.from({ length: Math.min(uploadsAtOnce, sends.length) }, sendRest));
  return sent;
}

/** Sends what does not fit in a start ahead of it. One serves a single start, or a whole group. */
export class Uploader {
  readonly #connection: Connection;
  readonly #signal: AbortSignal | undefined;
  /** The uploads of files on disk, by path and name, so that the jobs of a group share them. */
  readonly #uploaded = new Map<string, InputFile>();

  constructor(connection: Connection, signal: AbortSignal | undefined) {
    this.#connection = connection;
    this.#signal = signal;
  }

  /** Returns a job's parameters with its files as a request has them. */
  async attachFiles<P extends JobOptions>({ file, files, ...rest }: P) {
    if (!file && !files) return rest;
    let room = this.#connection.pieceSize / 8;
    const attach = async ({ name, executable, ...source }: NamedSource): Promise<InputFile> => {
      if (source.size > room) return { name, executable, upload: await this.upload(source) };
      room -= source.size;
      const pieces: Buffer[] = [];
      for await (const piece of source.pieces(this.#connection.pieceSize)) pieces.push(piece);
      return { name, executable, data: Buffer.concat(pieces).toString("base64") };
    };
    const sends: (() => Promise<InputFile>)[] = [];
    for (const { content, ...named } of files ?? []) sends.push(() => attach({ ...named, ...inMemory(content) }));
    for (const path of file?.map((given) => resolve(given)) ?? []) {
      for await (const source of onDisk(path, basename(path))) {
        const key = `${path}\0${source.name}`;
        sends.push(async () => {
          const sent = this.#uploaded.get(key) ?? (await attach(source));
          if (sent.upload) this.#uploaded.set(key, sent);
          return sent;
        });
      }
    }
    return { ...rest, files: await sideBySide(sends) };
  }

  /** Is like `attachFiles`, and also sends a large stdin ahead. */
  async attachAll<P extends JobOptions>(job: P) {
    const attached = await this.attachFiles(job);
    if (!job.stdin_file || !this.isLarge(job.stdin_file)) return attached;
    return { ...attached, stdin_file: undefined, stdin_upload: await this.upload(inMemory(job.stdin_file), { stdin: true }) };
  }

  isLarge(text: string): boolean {
    return text.length > this.#connection.pieceSize / 8;
  }

  /** Returns the upload's key. */
  async upload(source: Source, kind: Pick<UploadParams, "stdin" | "jobs"> = {}): Promise<string> {
    const upload = randomUUID();
    let offset = 0;
    for await (const piece of source.pieces(this.#connection.pieceSize)) {
      await this.#connection.call(
        "upload",
        { ...kind, upload, size: source.size, offset, data: piece.toString("base64") },
        this.#signal,
      );
      offset += piece.length;
    }
    if (offset !== source.size) throw new JobcarError("invalid_argument", "a file changed its size while it was being sent");
    return upload;
  }
}

/** Yields the bytes of something that comes a piece at a time. */
export async function* download(pieceAt: (offset: number) => Promise<Text>): AsyncGenerator<Buffer> {
  for (let offset = 0; ; ) {
    const piece = await pieceAt(offset);
    yield piece.data ? Buffer.from(piece.data, "base64") : Buffer.from(piece.content);
    if (piece.next_offset >= piece.size) return;
    offset = piece.next_offset;
  }
}
