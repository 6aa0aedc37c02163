// jobcar's plugin for opencode.
import type { Plugin } from "@opencode-ai/plugin";
import { type Delivery, hook, installed, serverArgs } from "./jobcar/bridge.ts";

const server = "jobcar";
/** The tools that run a command, or type into one. */
const shellTools = ["job_start", "job_input", "daemon_start", "daemon_restart"].map((name) => `${server}_${name}`);

type Holder = { permission?: unknown; tools?: Record<string, boolean> };

const rulesOf = (holder: Holder) => (holder.permission instanceof Object ? holder.permission : {}) as Record<string, unknown>;

function denies(holder: Holder, tool: string) {
  const matches = (pattern: string) => new RegExp(`^${pattern.replace(/[^\w*?]/g, "\\$&").replaceAll("*", ".*").replaceAll("?", ".")}$`).test(tool);
  return holder.permission === "deny" || Object.entries(rulesOf(holder)).some(([pattern, rule]) => rule === "deny" && matches(pattern));
}

/** Makes starting a job no easier than the shell is. Rules for single commands become a question. */
function followShellRule(holder: Holder, global: Holder) {
  const rules = rulesOf(holder);
  for (const tool of shellTools) {
    if (holder.tools?.bash === false) holder.tools[tool] ??= false;
    // The last rule wins, so a question must not take the place of a refusal.
    const refused = rules.bash === "deny" || denies(holder, tool) || denies(global, tool);
    if (rules.bash && rules.bash !== "allow") rules[tool] ??= refused ? "deny" : "ask";
  }
}

function part({ delivery_id, message }: Delivery) {
  return { type: "text" as const, text: message.content as string, metadata: { jobcarDelivery: delivery_id } };
}

export const Jobcar: Plugin = async ({ client, directory }) => {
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
    async config(config) {
      config.mcp = { [server]: { type: "local", command: [...installed.command, ...serverArgs] }, ...config.mcp };
      for (const holder of [config, ...Object.values(config.agent ?? {})]) followShellRule(holder ?? {}, config);
    },
    async "tool.execute.before"({ tool, sessionID }, output) {
      if (tool.startsWith(server + "_")) output.args._jobcar = { session_id: sessionID, cwd: directory };
    },
    "tool.execute.after": ({ sessionID: id }) =>
      harmless(report("PostToolUse", id).then(({ delivery, as }) =>
        delivery && client.session.prompt({ path: { id }, body: { ...as, noReply: true, parts: [part(delivery)] } }))),
    async "chat.message"({ sessionID }, { message, parts }) {
      if (parts.some((p) => p.type === "text" && p.metadata?.jobcarDelivery)) return;
      stopWaiting(sessionID);
      await harmless(report("UserPromptSubmit", sessionID).then(({ delivery }) =>
        delivery && parts.push({ ...part(delivery), id: `${parts.at(-1)?.id ?? "prt_"}j`, sessionID, messageID: message.id })));
    },
    async event({ event }) {
      if (event.type === "session.idle") void harmless(wakeOnResult(event.properties.sessionID));
      if (event.type === "session.status" && event.properties.status.type === "busy") stopWaiting(event.properties.sessionID);
      if (event.type === "session.deleted") stopWaiting(event.properties.info.id);
    },
    async dispose() {
      for (const id of waiters.keys()) stopWaiting(id);
    },
  };
};
