// jobcar's plugin for opencode.
import type { Plugin, ToolDefinition } from "@opencode-ai/plugin";
import { type Arguments, type Delivery, hook, listTools, shellVariables, textOf } from "./jobcar/bridge.ts";
import { OpencodeRules } from "./jobcar/opencode-rules.ts";
import { callPermitted } from "./jobcar/shell.ts";

function part({ delivery_id, message }: Delivery) {
  return { type: "text" as const, text: message.content as string, metadata: { jobcarDelivery: delivery_id } };
}

export const Jobcar: Plugin = async ({ client, directory }) => {
  const rules = new OpencodeRules(client);
  // These are the plugin's own tools, and not an MCP server's, because only such a tool can ask for a permission.
  const listed = await listTools();
  const tools: Record<string, ToolDefinition> = {};
  for (const tool of listed) {
    tools[tool.name] = {
      description: tool.description,
      args: {}, // see tool.definition
      async execute(given: Arguments, ctx) {
        const from = { session_id: ctx.sessionID, cwd: directory };
        await rules.permitTool(tool, ctx);
        const content = await callPermitted(tool, given, from, rules.of(ctx), ctx.abort);
        const attachments = content.flatMap((block) =>
          block.type === "image" ? [{ type: "file" as const, mime: block.mimeType, url: `data:${block.mimeType};base64,${block.data}` }] : []);
        return { output: textOf(content), attachments };
      },
    };
  }

  const waiters = new Map<string, AbortController>();
  const stopWaiting = (id: string) => {
    waiters.get(id)?.abort();
    waiters.delete(id);
  };

  async function report(name: "UserPromptSubmit" | "PostToolUse" | "Stop", id: string, wake?: AbortSignal) {
    const { data: messages } = await client.session.messages({ path: { id }, query: { limit: 32 } });
    if (!messages) return {};
    const recorded = messages.flatMap(({ parts }) => parts.flatMap((p) => (p.type === "text" && (p.metadata?.jobcarDelivery as string)) || []));
    const delivery = await hook({ session_id: id, cwd: directory, hook_event_name: name, recorded }, wake);
    // A result goes on with the same agent, so with the same permissions, and the same model.
    const last = messages.findLast(({ info }) => info.summary !== true)?.info;
    const as = last?.role === "assistant"
      ? { agent: last.mode, model: { providerID: last.providerID, modelID: last.modelID } }
      : { agent: last?.agent, model: last?.model };
    return { delivery, as };
  }

  // opencode does not say when a conversation resumes, so each is reminded at its first message here, and after a compaction.
  const reminded = new Set<string>();
  async function takeReminder(id: string) {
    if (reminded.has(id)) return;
    reminded.add(id);
    const reminder = await hook({ session_id: id, cwd: directory, hook_event_name: "SessionStart" });
    return reminder && { type: "text" as const, text: reminder.message.content as string, synthetic: true };
  }

  async function afterTool(id: string) {
    const reminder = await takeReminder(id);
    const { delivery, as } = await report("PostToolUse", id);
    const parts = [...(reminder ? [reminder] : []), ...(delivery ? [part(delivery)] : [])];
    if (parts.length > 0) await client.session.prompt({ path: { id }, body: { ...as, noReply: true, parts } });
  }

  async function wakeOnResult(id: string) {
    stopWaiting(id);
    const waiter = new AbortController();
    waiters.set(id, waiter);
    const { delivery, as } = await report("Stop", id, waiter.signal);
    if (!delivery || (await client.session.get({ path: { id } })).data?.parentID) return; // a subagent's work is over
    if (!waiter.signal.aborted) await client.session.promptAsync({ path: { id }, body: { ...as, parts: [part(delivery)] } });
  }

  const harmless = (work: Promise<unknown>) => work.then(() => {}, () => {});

  return {
    tool: tools,
    async "tool.definition"({ toolID }, definition) {
      const tool = listed.find(({ name }) => name === toolID);
      if (tool) Object.assign(definition, { jsonSchema: tool.inputSchema });
    },
    async config(config) {
      delete config.mcp?.jobcar; // its tools would take the place of these, and follow no rules
      rules.configure(config);
    },
    async "shell.env"({ sessionID }, { env }) {
      Object.assign(env, shellVariables(sessionID ? { session_id: sessionID, cwd: directory } : undefined));
    },
    "tool.execute.after": ({ sessionID }) => harmless(afterTool(sessionID)),
    async "chat.message"({ sessionID }, { message, parts }) {
      const reminder = await takeReminder(sessionID);
      if (reminder) parts.push({ ...reminder, id: `${parts.at(-1)?.id ?? "prt_"}i`, sessionID, messageID: message.id });
      if (parts.some((p) => p.type === "text" && p.metadata?.jobcarDelivery)) return;
      stopWaiting(sessionID);
      await harmless(report("UserPromptSubmit", sessionID).then(({ delivery }) =>
        delivery && parts.push({ ...part(delivery), id: `${parts.at(-1)?.id ?? "prt_"}j`, sessionID, messageID: message.id })));
    },
    async event({ event }) {
      if (event.type === "session.idle") void harmless(wakeOnResult(event.properties.sessionID));
      if (event.type === "session.status" && event.properties.status.type === "busy") stopWaiting(event.properties.sessionID);
      if (event.type === "session.compacted") reminded.delete(event.properties.sessionID);
      if (event.type === "session.deleted") stopWaiting(event.properties.info.id);
    },
    async dispose() {
      for (const id of waiters.keys()) stopWaiting(id);
    },
  };
};
