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

// pi and oh-my-pi have a tool named read, and oh-my-pi one named hub.
export const toolPrefix = "jobcar_";

/** Makes one MCP request of a server of its own, which this revision of the protocol allows. */
async function request<Result>(method: string, params: object, signal?: AbortSignal, flags: string[] = [], meta = {}): Promise<Result> {
  const _meta = { ...meta, "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": { elicitation: {} } };
  const args = ["mcp", "--harness", installed.harness, "--tool_prefix", toolPrefix, ...flags];
  const line = await run(args, { jsonrpc: "2.0", id: 1, method, params: { ...params, _meta } }, true, signal);
  if (!line) signal?.throwIfAborted();
  const reply = JSON.parse(line || "{}") as { result?: Result; error?: { message: string } };
  if (!reply.result) throw new Error(reply.error?.message ?? "jobcar did not answer; `jobcar doctor` checks it");
  return reply.result;
}

export type Arguments = Record<string, unknown>;
export type Tool = {
  name: string;
  description: string;
  inputSchema: { properties?: Record<string, object> };
  annotations: { readOnlyHint: boolean; destructiveHint?: boolean; openWorldHint: boolean };
};

/** Without jobcar there are no tools, and the harness goes on. */
export async function listTools(): Promise<Tool[]> {
  try {
    return (await request<{ tools: Tool[] }>("tools/list", {}, AbortSignal.timeout(10_000))).tools;
  } catch {
    return [];
  }
}

export const textOf = (content: Block[]) => content.flatMap((block) => (block.type === "text" ? [block.text] : [])).join("\n\n");

/** What a call would do, as the server has worked it out. internal/toolcall describes each field. */
export type Check = {
  commands?: { script: string; dir?: string; env?: Record<string, string>; stdin?: string; on?: string; pool?: string }[];
  reads?: string[];
  writes?: string[];
  agents: { read: boolean; edit: boolean; run: boolean };
};

/** Judges what the server asks about. judge throws unless all of it is permitted. */
export type Checker = { commandJudged: boolean; judge(check: Check, summary: string): Promise<void> };

const checkKey = "jobcar/check";
type ToolResult = { content: Block[]; isError?: boolean; inputRequests?: Record<string, { params: { message: string; _meta: { [checkKey]: Check } } }> };

/** Calls one of jobcar's tools for a conversation, and throws its error. */
export async function callTool(name: string, args: Arguments, from: Conversation, options: { signal?: AbortSignal; flags?: string[]; checker?: Checker }): Promise<Block[]> {
  const { signal, flags, checker } = options;
  const meta = checker && { [checkKey]: { command_judged: checker.commandJudged } };
  const inputResponses: Record<string, object> = {};
  // A yes counts only for what was judged, so the server asks again if the files have changed meanwhile.
  for (let attempt = 0; attempt < 4; attempt++) {
    const params = { name, arguments: { ...args, _jobcar: from }, inputResponses };
    const { content, isError, inputRequests } = await request<ToolResult>("tools/call", params, signal, flags, meta);
    if (isError) throw new Error(textOf(content));
    if (!inputRequests || !checker) return content;
    for (const [id, { params: asked }] of Object.entries(inputRequests)) {
      await checker.judge(asked._meta[checkKey], asked.message);
      inputResponses[id] = { action: "accept" };
    }
  }
  throw new Error("The list of files kept changing while it was checked, so nothing was done.");
}

export type SimpleCommand = { texts: string[]; words: string[] };

/** Lists the commands in a shell script, or says why it is not one. */
export async function parseShell(script: string): Promise<{ commands?: SimpleCommand[]; syntax_error?: string }> {
  return JSON.parse((await run(["parse-shell"], { script }, false)) || "{}");
}

/**
 * The variables by which `jobcar`, called from the harness's shell, acts as this conversation.
 * Those of a harness that started this one are blanked, so that the innermost counts.
 */
export function shellVariables(from?: Conversation) {
  const name = from && [installed.harness, from.session_id, from.agent_id].filter(Boolean).join(":");
  return { JOBCAR_CONVERSATION: name ?? "", CLAUDE_CODE_SESSION_ID: "", CODEX_THREAD_ID: "", PI_SESSION_ID: "" };
}
