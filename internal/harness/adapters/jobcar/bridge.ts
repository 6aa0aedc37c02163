// Runs jobcar for a plugin. What is delivered, and when it is acknowledged, is
// decided by `jobcar hook`; a plugin reports events and shows what it is given.
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";

type Installed = { harness: string; command: [string, ...string[]] };

export const installed: Installed = { harness: "pi", command: ["jobcar"] };

export type Conversation = { session_id: string; agent_id?: string; cwd: string };
export type Block = { type: "text"; text: string } | { type: "image"; data: string; mimeType: string };
export type Delivery = {
  delivery_id: string;
  message: { customType: string; display: boolean; attribution: string; content: string | Block[]; details: object };
};
type Event = Conversation & {
  hook_event_name: "SessionStart" | "SessionEnd" | "UserPromptSubmit" | "PostToolUse" | "Stop";
  reason?: string;
  /** The ids of the latest deliveries that the conversation has. */
  recorded?: string[];
};

/** Gives jobcar one line, and resolves to the first line that it prints, if any, once it has exited. */
function run(args: string[], input: object, keepOpen: boolean, signal?: AbortSignal): Promise<string> {
  const [program, ...flags] = installed.command;
  return new Promise((resolve, reject) => {
    const child = spawn(program, [...flags, ...args], { stdio: ["pipe", "pipe", "ignore"], signal });
    let first = "";
    createInterface({ input: child.stdout }).once("line", (line) => {
      first = line;
      child.stdin.end();
    });
    // An abort may cross a reply, whose results jobcar then counts as received.
    child.on("error", (error) => error.name === "AbortError" || reject(error)).on("close", () => resolve(first));
    child.stdin.on("error", () => {}).write(JSON.stringify(input) + "\n");
    if (!keepOpen) child.stdin.end();
  });
}

let events = 0;

/** Reports an event, and never fails. With wake, it waits for a result until that is aborted. */
export async function hook(event: Event, wake?: AbortSignal): Promise<Delivery | undefined> {
  const args = ["hook", installed.harness, ...(wake ? ["--wake"] : [])];
  try {
    // No two events may read the same, or jobcar takes the second for a copy of the first.
    const line = await run(args, { ...event, serial: [process.pid, ++events] }, false, wake);
    const delivery = JSON.parse(line) as Partial<Delivery>;
    return delivery.message && (delivery as Delivery);
  } catch {
    return undefined;
  }
}

export const serverArgs = ["mcp", "--harness", installed.harness];

/** Makes one MCP request of a server of its own, which this revision of the protocol allows. */
export async function request<Result>(method: string, params: object, flags: string[], signal?: AbortSignal): Promise<Result> {
  const _meta = { "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {} };
  const line = await run([...serverArgs, ...flags], { jsonrpc: "2.0", id: 1, method, params: { ...params, _meta } }, true, signal);
  if (!line) signal?.throwIfAborted();
  const reply = JSON.parse(line || "{}") as { result?: Result; error?: { message: string } };
  if (!reply.result) throw new Error(reply.error?.message ?? "jobcar did not answer; `jobcar doctor` checks it");
  return reply.result;
}
