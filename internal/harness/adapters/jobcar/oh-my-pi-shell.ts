// oh-my-pi puts each tool in a wrapper that consults the extensions, the approval mode
// and bash.patterns. A line is checked by such a wrapper around a bash tool that runs nothing.
import { AsyncLocalStorage } from "node:async_hooks";
import { randomUUID } from "node:crypto";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { type Conversation, shellVariables } from "./bridge.ts";
import { type IdleTools, type Line, type Shell, assignments, requirePlainShell } from "./shell.ts";

// What is used of oh-my-pi's own API, which pi's declarations lack.
type BashInput = { command: string; cwd?: string; env?: Record<string, string> };
type FileInput = { path: string; content?: string };
type Tool<Input> = {
  name: string;
  approval: unknown;
  formatApprovalDetails: unknown;
  execute(id: string, input: Input, signal?: AbortSignal, onUpdate?: unknown, context?: object): Promise<unknown>;
};
type Bash = Tool<BashInput>;
type Settings = { getShellConfig(): { shell: string; prefix?: string; env: object } };
type Session = {
  settings: Settings;
  sessionManager: { getSessionId(): string };
  extensionRunner: { invokeNativeTool(name: string, input: BashInput): Promise<unknown> };
  getToolByName<Input = BashInput>(name: string): Tool<Input> | undefined;
  getToolForEvalBridge(name: string): Bash | undefined;
};
type OhMyPi = {
  AgentRegistry: { global(): { list(): { session: Session | null }[] } };
  ExtensionToolWrapper: new <Input>(tool: Tool<Input>, runner: Session["extensionRunner"]) => Tool<Input>;
};

export function ohMyPiShell(pi: ExtensionAPI, conversation: (ctx: ExtensionContext) => Conversation) {
  const { AgentRegistry, ExtensionToolWrapper } = (pi as unknown as { pi: OhMyPi }).pi;
  const sessionOf = (ctx: ExtensionContext) =>
    AgentRegistry.global().list().find(({ session }) => session?.sessionManager.getSessionId() === ctx.sessionManager.getSessionId())?.session;

  pi.on("tool_call", ({ toolName }, ctx) => {
    const session = toolName === "bash" && sessionOf(ctx);
    if (session) nameConversationInShell(session, () => conversation(ctx));
  });

  /** Returns the input that one of the session's tools would run with. */
  async function reach<Input>(session: Session, tool: Tool<Input>, input: Input, signal?: AbortSignal): Promise<Input> {
    let reached: Input | undefined;
    const idle: Tool<Input> = {
      name: tool.name,
      approval: tool.approval,
      formatApprovalDetails: tool.formatApprovalDetails,
      async execute(_id, revised) {
        reached = revised;
        return { content: [{ type: "text", text: "Permitted. jobcar runs it." }], details: {} };
      },
    };
    const context = { settings: session.settings, sessionManager: session.sessionManager };
    await new ExtensionToolWrapper(idle, session.extensionRunner).execute(randomUUID(), input, signal, undefined, context);
    if (!reached) throw new Error(`The ${tool.name} tool would not do this.`);
    return reached;
  }

  const fileTools = { read: "read", edit: "write" };
  async function checkFile(ctx: ExtensionContext, access: "read" | "edit", path: string, signal?: AbortSignal) {
    const session = sessionOf(ctx);
    const tool = session?.getToolByName<FileInput>(fileTools[access]);
    if (!session || !tool) throw new Error(`jobcar cannot find this agent's ${fileTools[access]} tool to follow its rules.`);
    const reached = await reach(session, tool, access === "read" ? { path } : { path, content: "" }, signal);
    if (reached.path !== path) throw new Error(`An extension moves the ${tool.name} tool's files, which jobcar cannot follow.`);
  }

  const shellOf = (ctx: ExtensionContext, signal?: AbortSignal): Shell => async (lines) => {
    const session = sessionOf(ctx);
    const bash = session?.getToolByName("bash");
    if (!session || !bash) throw new Error("jobcar cannot find this agent's bash tool to follow its rules. Use the bash tool.");
    const { shell, prefix } = session.settings.getShellConfig();
    requirePlainShell(shell);
    if (prefix) throw new Error(`The bash tool runs its commands through ${prefix}, which a job cannot do. Use the bash tool.`);
    const context = { settings: session.settings, sessionManager: session.sessionManager };

    /** Returns the input that the bash tool would run with. */
    const check = async (input: BashInput) => {
      const reached = await reach(session, bash, input, signal);
      // That extension would also move the call below, which would then really run.
      if (reached.cwd !== input.cwd && editorsBash(session)) throw new Error("An extension moves the bash tool's commands, which a job cannot follow here. Use the bash tool.");
      await passInterceptors(session, reached.command, { ...context, toolNames: pi.getActiveTools() }, signal);
      return reached;
    };

    let changed: Line | undefined;
    for (const { command, dir, env } of lines) {
      const variables = assignments(env);
      if (variables) await check({ command, cwd: dir }); // a rule may look only at how a command starts
      const whole = variables ? `export ${variables}; ${command}` : command;
      const revised = await check({ command: whole, cwd: dir });
      const isSame = revised.command === whole && revised.cwd === dir && !revised.env;
      changed = isSame ? undefined : { command: revised.command, dir: revised.cwd ?? ctx.cwd, env: revised.env ?? {} };
    }
    return changed;
  };

  return (_id: string, ctx: ExtensionContext, signal?: AbortSignal): IdleTools => ({
    shell: shellOf(ctx, signal),
    fileTools,
    checkFile: (access, path) => checkFile(ctx, access, path, signal),
  });
}

/** Returns the bash tool that asks the editor first, if the agent is driven by one that wants to be asked. */
function editorsBash(session: Session) {
  const tool = session.getToolForEvalBridge("bash");
  return tool === session.getToolByName("bash") ? undefined : tool;
}

/**
 * The interceptors are inside the real tool, and an editor's question is outside its wrapper.
 * Both come before it looks at its directory, so it is called with one that is no directory.
 */
async function passInterceptors(session: Session, command: string, context: object, signal?: AbortSignal) {
  const input = { command, cwd: "/dev/null" };
  const call = editorsBash(session)?.execute(randomUUID(), input, signal, undefined, context) ?? session.extensionRunner.invokeNativeTool("bash", input);
  const stop = await call.then((result) => JSON.stringify(result), (error: Error) => error.message);
  const stoppedByDirectory = /^(\{"content":\[\{"type":"text","text":")?Working directory is not a directory: \/dev\/null/;
  if (!stoppedByDirectory.test(stop)) throw new Error(stop);
}

// Subagents share the process, and with it the environment of the shell. So each
// variable is looked up as a command starts, for the agent whose tool is running.
const shared = globalThis as { jobcarCaller?: { current: AsyncLocalStorage<Conversation>; tools: WeakSet<Bash> } };

function nameConversationInShell(session: Session, conversation: () => Conversation) {
  const { current, tools } = (shared.jobcarCaller ??= { current: new AsyncLocalStorage(), tools: new WeakSet() });
  for (const name of Object.keys(shellVariables()) as (keyof ReturnType<typeof shellVariables>)[]) {
    const get = () => shellVariables(current.getStore())[name];
    Object.defineProperty(session.settings.getShellConfig().env, name, { configurable: true, enumerable: true, get });
  }
  const bash = session.getToolByName("bash");
  if (!bash || tools.has(bash)) return;
  tools.add(bash);
  const execute = bash.execute.bind(bash);
  bash.execute = (...args) => current.run(conversation(), execute, ...args);
}
