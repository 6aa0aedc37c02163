// pi has no rules of its own: extensions block or change a call of its bash tool.
// They see only real calls, so a line is checked by a call that stops short of running it.
import { randomUUID } from "node:crypto";
import type { ExtensionAPI, ExtensionToolContext } from "@earendil-works/pi-coding-agent";
import { type Block, shellVariables, textOf } from "./bridge.ts";
import { type IdleTools, type Line, type Shell, assignments, quote, requirePlainShell } from "./shell.ts";

/** The bash tool refuses this timeout before it starts anything. */
const impossibleTimeout = -1;

export function piShell(pi: ExtensionAPI) {
  Object.assign(process.env, shellVariables()); // the bash tool sets PI_SESSION_ID itself

  /** For each tool call that is being checked, the command or path that reached the built-in tool, if one has. */
  const checks = new Map<string | undefined, { reached?: string }>();

  pi.on("tool_call", ({ parentToolCallId, toolName, input }) => {
    if (!checks.has(parentToolCallId) || toolName !== "bash") return;
    // No extension, before this one or after it, can then give the call a timeout that works.
    Object.defineProperty(input, "timeout", { enumerable: true, get: () => impossibleTimeout, set() {} });
  });
  // A call that was blocked has no such event.
  pi.on("tool_result", ({ parentToolCallId, input }) => {
    const check = checks.get(parentToolCallId);
    if (!check) return;
    check.reached = (input.command ?? input.path) as string;
    return { content: [{ type: "text", text: "Permitted. jobcar runs it." }], isError: false };
  });

  return (id: string, ctx: ExtensionToolContext, signal?: AbortSignal): IdleTools => {
    /** Returns the command or path that reaches a tool. */
    async function reach(tool: string, input: Record<string, unknown>) {
      if (!ctx.executeTool) throw new Error("This pi is too old to show a job to the extensions that guard its tools. Upgrade pi.");
      const outcome: { reached?: string } = {};
      checks.set(id, outcome);
      const { result } = await ctx.executeTool(tool, input, { signal }).finally(() => checks.delete(id));
      if (outcome.reached === undefined) throw new Error(textOf(result.content as Block[]));
      return outcome.reached;
    }

    const check = (command: string) => reach("bash", { command, timeout: impossibleTimeout });

    async function checkFile(access: "read" | "edit", path: string) {
      // No file has this text, so the edit changes nothing.
      const input = access === "read" ? { path, limit: 1 } : { path, edits: [{ oldText: randomUUID(), newText: "" }] };
      if ((await reach(access, input)) !== path) throw new Error(`An extension moves the ${access} tool's files, which jobcar cannot follow.`);
    }

    const shell: Shell = async (lines) => {
      const { shellPath, shellCommandPrefix } = pi.getSettings();
      requirePlainShell(shellPath);
      let changed: Line | undefined;
      for (const line of lines) {
        const whole = inOneCommand(line, ctx.cwd);
        if (whole !== line.command) await check(line.command); // a guard may look only at how a command starts
        const command = [shellCommandPrefix, await check(whole)].filter(Boolean).join("\n");
        changed = command === whole ? undefined : { command, dir: ctx.cwd, env: {} };
      }
      return changed;
    };
    return { shell, fileTools: { read: "read", edit: "edit" }, checkFile };
  };
}

/** The bash tool takes no directory and no variables. */
function inOneCommand({ command, dir, env }: Line, cwd: string) {
  const variables = assignments(env);
  return [dir !== cwd && `cd ${quote(dir)}`, variables && `export ${variables}`, command].filter(Boolean).join("; ");
}
