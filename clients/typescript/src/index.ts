export { type Client, connect, type GroupOptions } from "./client.ts";
export type { CallOptions, Op } from "./connection.ts";
export { JobcarError } from "./errors.ts";
export type { FileToSend, JobOptions } from "./files.ts";
export type { ConnectOptions } from "./locate.ts";
export type { ReceiveOptions, ResultHandler } from "./receiver.ts";
export type * from "./schema.ts";
export type { ActiveTask } from "./task.ts";
export type { TaskHandler, WorkOptions } from "./worker.ts";
