// jobcar's extension for pi and oh-my-pi.
import type { ExtensionAPI, ExtensionContext, ToolDefinition } from "@mariozechner/pi-coding-agent";
import { type Block, type Conversation, type Delivery, hook, request } from "./jobcar/bridge.ts";

type Tool = {
  name: string;
  description: string;
  inputSchema: ToolDefinition["parameters"];
  annotations: { readOnlyHint: boolean; destructiveHint?: boolean; openWorldHint: boolean };
};

// Both harnesses have a tool named read, and oh-my-pi one named hub.
const prefix = ["--tool_prefix", "jobcar_"];

function conversation(ctx: ExtensionContext): Conversation {
  const id = ctx.sessionManager.getSessionId();
  const isSubagent = ctx.sessionManager.getEntries().some((entry) => (entry.type as string) === "session_init");
  return { session_id: id, agent_id: isSubagent ? "subagent-" + id : undefined, cwd: ctx.cwd };
}

function recorded(ctx: ExtensionContext): string[] {
  const ids = ctx.sessionManager.getEntries().flatMap((entry) => {
    const id = entry.type === "custom_message" && (entry.details as { deliveryId?: string } | undefined)?.deliveryId;
    return id ? [id] : [];
  });
  return ids.slice(-64);
}

function message({ delivery_id, message }: Delivery) {
  return { ...message, details: { ...message.details, deliveryId: delivery_id } };
}

const shared = globalThis as { jobcarExtension?: string };

export default async function (pi: ExtensionAPI) {
  // pi would not start with both the project's copy and the user's, so the first to load serves.
  if ((shared.jobcarExtension ??= import.meta.url) !== import.meta.url) return;
  pi.on("session_start", () => void delete shared.jobcarExtension);

  // Without jobcar there are no tools, and the harness goes on.
  const listed = await request<{ tools: Tool[] }>("tools/list", {}, prefix, AbortSignal.timeout(10_000)).catch(() => ({ tools: [] }));
  for (const { name, description, inputSchema, annotations } of listed.tools) {
    const runsCommands = annotations.openWorldHint;
    const forOhMyPi = { loadMode: "essential", approval: runsCommands || annotations.destructiveHint ? "exec" : "read" };
    pi.registerTool({
      ...forOhMyPi,
      name,
      label: name,
      description,
      parameters: inputSchema,
      async execute(_id, args, signal, _update, ctx) {
        if (runsCommands && !pi.getActiveTools().includes("bash")) throw new Error("The bash tool is off, so jobcar runs no commands either.");
        const params = { name, arguments: { ...(args as object), _jobcar: conversation(ctx) } };
        const { content, isError } = await request<{ content: Block[]; isError?: boolean }>("tools/call", params, prefix, signal);
        if (isError) throw new Error(content.map((block) => (block.type === "text" ? block.text : "")).join(""));
        return { content, details: undefined };
      },
    });
  }

  let current: Conversation | undefined;
  let waiter: AbortController | undefined;
  const stopWaiting = () => waiter?.abort();

  async function report(name: "UserPromptSubmit" | "PostToolUse" | "Stop", ctx: ExtensionContext, wake?: AbortSignal) {
    const from = conversation(ctx);
    const delivery = await hook({ ...from, hook_event_name: name, recorded: recorded(ctx) }, wake);
    // oh-my-pi is in the next conversation before it says so.
    return delivery && !wake?.aborted && ctx.sessionManager.getSessionId() === from.session_id ? delivery : undefined;
  }

  async function wakeOnResult(ctx: ExtensionContext) {
    stopWaiting();
    const { signal } = (waiter = new AbortController());
    while (ctx.hasUI) { // without one, nobody is left to wake
      const delivery = await report("Stop", ctx, signal);
      if (!delivery || signal.aborted) return;
      if (ctx.isIdle()) return pi.sendMessage(message(delivery), { triggerTurn: true });
    }
  }
  const whenIdle = (_event: unknown, ctx: ExtensionContext) => void wakeOnResult(ctx).catch(() => {});

  async function leave(reason: string, ctx?: ExtensionContext) {
    stopWaiting();
    const left = current;
    current = undefined;
    if (left) await hook({ ...left, hook_event_name: "SessionEnd", reason, recorded: ctx && recorded(ctx) });
  }

  async function enter(_event: unknown, ctx: ExtensionContext) {
    await leave("resume");
    await hook({ ...(current = conversation(ctx)), hook_event_name: "SessionStart" });
    whenIdle(undefined, ctx);
  }

  pi.on("session_start", enter);
  pi.on("session_shutdown", (event, ctx) => leave(event.reason, ctx));
  // oh-my-pi changes conversation without shutting its extensions down.
  for (const name of ["session_switch", "session_branch"]) pi.on(name as "session_start", enter);

  pi.on("before_agent_start", async (_event, ctx) => {
    stopWaiting();
    const delivery = await report("UserPromptSubmit", ctx);
    return delivery && { message: message(delivery) };
  });
  pi.on("agent_start", stopWaiting);
  // Here the queue is read next, so a message is never left in it at the end of a turn.
  pi.on("tool_result", async (_event, ctx) => {
    const delivery = await report("PostToolUse", ctx);
    if (delivery) pi.sendMessage(message(delivery), { deliverAs: "steer" });
  });
  pi.on("agent_end", whenIdle);
  pi.on("session_before_compact", stopWaiting);
  pi.on("session_compact", (event, ctx) => (ctx.isIdle() ? whenIdle(event, ctx) : undefined));
}
