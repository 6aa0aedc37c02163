// pi has no rules of its own: extensions block or change a call of its bash tool.
// They see only real calls, so a line is checked by a call that stops short of running it.
import type { ExtensionAPI, ExtensionToolContext } from "@earendil-works/pi-coding-agent";
import { type Block, shellVariables, textOf } from "./bridge.ts";
import { type Line, type Shell, assignments, quote, requirePlainShell } from "./shell.ts";

/** The bash tool refuses this timeout before it starts anything. */
const impossibleTimeout = -1;

export function piShell(pi: ExtensionAPI) {
  Object.assign(process.env, shellVariables()); // the bash tool sets PI_SESSION_ID itself

  /** For each tool call that is being checked, the command that reached the bash tool, if one has. */
  const checks = new Map<string | undefined, { reached?: string }>();

  pi.on("tool_call", ({ parentToolCallId, input }) => {
    if (!checks.has(parentToolCallId)) return;
    // No extension, before this one or after it, can then give the call a timeout that works.
    Object.defineProperty(input, "timeout", { enumerable: true, get: () => impossibleTimeout, set() {} });
  });
  // A call that was blocked has no such event.
  pi.on("tool_result", ({ parentToolCallId, input }) => {
    const check = checks.get(parentToolCallId);
    if (!check) return;
    check.reached = input.command as string;
    return { content: [{ type: "text", text: "Permitted. jobcar runs it." }], isError: false };
  });

  return (id: string, ctx: ExtensionToolContext, signal?: AbortSignal): Shell => {
    /** Returns what the bash tool would run for a command. */
    async function check(command: string) {
      const outcome: { reached?: string } = {};
      checks.set(id, outcome);
      const { result } = await ctx.executeTool("bash", { command, timeout: impossibleTimeout }, { signal }).finally(() => checks.delete(id));
      if (outcome.reached === undefined) throw new Error(textOf(result.content as Block[]));
      return outcome.reached;
    }

    return async (lines) => {
      if (!ctx.executeTool) throw new Error("This pi is too old to show a job to the extensions that guard its bash tool. Upgrade pi.");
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
  };
}

/** The bash tool takes no directory and no variables. */
function inOneCommand({ command, dir, env }: Line, cwd: string) {
  const variables = assignments(env);
  return [dir !== cwd && `cd ${quote(dir)}`, variables && `export ${variables}`, command].filter(Boolean).join("; ");
}
