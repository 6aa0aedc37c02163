import type { Code } from "./schema.ts";

/** A call that has failed. Only one with the code `unavailable` is worth repeating unchanged. */
export class JobcarError extends Error {
  override readonly name = "JobcarError";
  readonly code: Code;

  constructor(code: Code, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

export function hasCode(error: unknown, code: Code): error is JobcarError {
  return error instanceof JobcarError && error.code === code;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
