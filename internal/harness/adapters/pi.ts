// jobcar's extension for pi and oh-my-pi.
import { setTimeout } from "node:timers/promises";
import type { ExtensionAPI, ExtensionContext, ToolDefinition } from "@earendil-works/pi-coding-agent";
import { type Arguments, type Conversation, type Delivery, hook, installed, listTools } from "./jobcar/bridge.ts";
import { ohMyPiShell } from "./jobcar/oh-my-pi-shell.ts";
import { piShell } from "./jobcar/pi-shell.ts";
import { type Rules, callPermitted } from "./jobcar/shell.ts";

function conversation(ctx: ExtensionContext): Conversation {
  const id = ctx.sessionManager.getSessionId();
  const isSubagent = ctx.sessionManager.getEntries().some((entry) => (entry.type as string) === "session_init");
  return { session_id: id, agent_id: isSubagent ? "subagent-" + id : undefined, cwd: ctx.cwd };
}

function deliveryIn(message: { details?: unknown }) {
  return (message.details as { deliveryId?: string } | undefined)?.deliveryId;
}

function recorded(ctx: ExtensionContext): string[] {
  const ids = ctx.sessionManager.getEntries().flatMap((entry) => (entry.type === "custom_message" && deliveryIn(entry)) || []);
  return ids.slice(-64);
}

function message({ delivery_id, message }: Delivery) {
  return { ...message, details: { ...message.details, deliveryId: delivery_id } };
}

/** Refuses unless one of the harness's own tools is in use, since a call is judged by that. */
function requireBuiltin(pi: ExtensionAPI, name: string) {
  if (!pi.getActiveTools().includes(name)) throw new Error(`The ${name} tool is off, so jobcar does not do its work either.`);
  if (pi.getAllTools().find((tool) => tool.name === name)?.sourceInfo.source !== "builtin") {
    throw new Error(`An extension has replaced the ${name} tool, perhaps to confine it, and jobcar cannot work through that. Use the ${name} tool.`);
  }
}

/** Any extension may guard the harness's tools, and there is no way to find out whether one does. */
async function approveAgent(ctx: ExtensionContext, summary: string) {
  const reason = "The agent's edits and commands would not pass this harness's rules and extensions.";
  if (!ctx.hasUI) throw new Error(`${reason} The user must approve that, and cannot be asked here. Use permit none, or edits with worktree.`);
  if ((await ctx.ui.select(`${summary}\n${reason}`, ["Deny", "Approve"])) !== "Approve") throw new Error("The user did not approve this.");
}

const shared = globalThis as { jobcarExtension?: string };

export default async function (pi: ExtensionAPI) {
  // pi would not start with both the project's copy and the user's, so the first to load serves.
  if ((shared.jobcarExtension ??= import.meta.url) !== import.meta.url) return;
  pi.on("session_start", () => void delete shared.jobcarExtension);

  const toolsOf = installed.harness === "pi" ? piShell(pi) : ohMyPiShell(pi, conversation);
  for (const tool of await listTools()) {
    const { name, description, inputSchema, annotations } = tool;
    const runsCommands = annotations.openWorldHint;
    // A command is approved as the bash tool's would be, so the tool that carries it needs no approval besides.
    const forOhMyPi = { loadMode: "essential", approval: annotations.destructiveHint && !runsCommands ? "exec" : "read" };
    pi.registerTool({
      ...forOhMyPi,
      name,
      label: name,
      description,
      parameters: inputSchema as ToolDefinition["parameters"],
      async execute(id, given, signal, _update, ctx) {
        const tools = toolsOf(id, ctx, signal);
        const rules: Rules = {
          shell(lines) {
            requireBuiltin(pi, "bash");
            return tools.shell(lines);
          },
          async files(access, paths) {
            requireBuiltin(pi, tools.fileTools[access]);
            for (const path of paths) await tools.checkFile(access, path);
          },
          agents: async ({ edit, run }, summary) => (edit || run ? approveAgent(ctx, summary) : undefined),
        };
        return { content: await callPermitted(tool, given as Arguments, conversation(ctx), rules, signal), details: undefined };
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

  // A reminder is due when a conversation starts, resumes or is compacted. It never starts a turn.
  let reminderDue = false;
  async function takeReminder(ctx: ExtensionContext) {
    if (!reminderDue) return;
    reminderDue = false;
    const from = conversation(ctx);
    const reminder = await hook({ ...from, hook_event_name: "SessionStart" });
    return ctx.sessionManager.getSessionId() === from.session_id ? reminder?.message : undefined;
  }

  async function wakeOnResult(ctx: ExtensionContext) {
    stopWaiting();
    const { signal } = (waiter = new AbortController());
    while (ctx.hasUI) { // without one, nobody is left to wake
      // The harness is still busy as it tells of the end of a run or a compaction, and no event follows.
      while (!ctx.isIdle()) await setTimeout(50, undefined, { signal });
      const delivery = await report("Stop", ctx, signal);
      if (!delivery || signal.aborted) return;
      const reminder = await takeReminder(ctx);
      if (reminder && (signal.aborted || !ctx.isIdle())) reminderDue = true;
      else if (reminder) pi.sendMessage(reminder);
      if (signal.aborted) return;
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
    const reminder = await hook({ ...(current = conversation(ctx)), hook_event_name: "SessionStart" });
    reminderDue = reminder !== undefined && !ctx.isIdle();
    if (reminder && !reminderDue) pi.sendMessage(reminder.message);
    whenIdle(undefined, ctx);
  }

  pi.on("session_start", enter);
  pi.on("session_shutdown", (event, ctx) => leave(event.reason, ctx));
  // oh-my-pi changes conversation without shutting its extensions down.
  for (const name of ["session_switch", "session_branch"]) pi.on(name as "session_start", enter);

  pi.on("before_agent_start", async (event, ctx) => {
    stopWaiting();
    // The result that starts this run is not in the conversation yet, so jobcar would give it again.
    if (event.messageType === "custom" && deliveryIn(event.message)) return;
    const delivery = await report("UserPromptSubmit", ctx);
    if (delivery) return { message: message(delivery) };
    const reminder = await takeReminder(ctx);
    return reminder && { message: reminder };
  });
  pi.on("agent_start", stopWaiting);
  // Here the queue is read next, so a message is never left in it at the end of a turn.
  pi.on("tool_result", async (event, ctx) => {
    if (event.parentToolCallId) return; // the result of the outer call follows
    const delivery = await report("PostToolUse", ctx);
    // The queue gives up one message for each request, so a second would cost a request.
    const next = delivery ? message(delivery) : await takeReminder(ctx);
    if (next) pi.sendMessage(next, { deliverAs: "steer" });
  });
  pi.on("agent_end", whenIdle);
  pi.on("session_before_compact", stopWaiting);
  pi.on("session_compact", (event, ctx) => {
    reminderDue = true;
    whenIdle(event, ctx);
  });
  pi.on("session_compact_failed", whenIdle);
}
