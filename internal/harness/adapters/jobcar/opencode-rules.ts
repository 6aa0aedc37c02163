// Asks opencode for the permissions that its bash tool would ask for: `bash` for each
// command of a script, and `external_directory` for each place outside the project.
// opencode itself applies the rules of the agent and the session, and asks the user.
import { readFileSync, statSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join, relative, resolve } from "node:path";
import type { Config, PluginInput, ToolContext } from "@opencode-ai/plugin";
import { type Arguments, type Conversation, type SimpleCommand, parseShell } from "./bridge.ts";
import { type Line, assignments, expandHome, permitted, requirePlainShell } from "./shell.ts";

type Rule = { permission: string; pattern: string; action: "allow" | "ask" | "deny" };

/** The permission for a command that another plugin might have stopped. Plugins cannot call each other. */
const unchecked = "unchecked_job";

// The bash tool asks about the paths given to these. About the first four, it asks nothing else.
const directoryCommands = ["cd", "chdir", "pushd", "popd"];
const fileCommands = [...directoryCommands, "rm", "cp", "mv", "mkdir", "touch", "chmod", "chown", "cat"];
/** To opencode's parser these are syntax, and no commands. */
const keywords = ["[", "unset"];

export class OpencodeRules {
  #client: PluginInput["client"];
  #shell?: string;

  constructor(client: PluginInput["client"]) {
    this.#client = client;
  }

  configure(config: Config) {
    this.#shell = (config as { shell?: string }).shell;
    const global = (config.permission ??= {}) as Record<string, unknown>;
    // The last rule that matches wins, and an agent's come after the global ones.
    for (const rules of [global, ...Object.values(config.agent ?? {}).map((agent) => agent?.permission)]) {
      if (rules instanceof Object) (rules as Record<string, unknown>)[unchecked] ??= global[unchecked] ?? "ask";
    }
  }

  /** Applies the rules for a tool, as opencode does for those of an MCP server. */
  async permitTool(tool: string, args: Arguments, ctx: ToolContext) {
    await ctx.ask({ permission: tool, patterns: ["*"], always: ["*"], metadata: {} });
    return args;
  }

  /** Returns the arguments for a tool that runs a command, once that is permitted. */
  async permitCommand(tool: string, args: Arguments, from: Conversation, ctx: ToolContext) {
    requirePlainShell(this.#shell);
    const [rules, { data: tools = [] }] = await Promise.all([this.#rulesOf(ctx), this.#client.tool.ids({ throwOnError: true })]);
    if (tools.filter((id) => id === "bash").length > 1) {
      throw new Error("A custom tool has replaced the bash tool, perhaps to confine it, and a job cannot run through that. Use the bash tool.");
    }
    // A rule for all tools is already part of the check of the command, which must not be asked about twice.
    if (rules.some(({ permission }) => permission !== "*" && matches(permission, tool))) await this.permitTool(tool, args, ctx);

    return permitted(tool, args, from, async (lines) => {
      await askAsBash(lines, allowsEveryCommand(rules), ctx);
      if (anotherPluginGuardsBash()) {
        const commands = lines.map(({ command }) => command);
        const reason = "Another plugin checks the bash tool's commands, and does not see a job's.";
        await ctx.ask({ permission: unchecked, patterns: commands, always: ["*"], metadata: { command: commands.join("\n"), reason } });
      }
      return undefined;
    });
  }

  async #rulesOf({ agent, sessionID }: ToolContext): Promise<Rule[]> {
    const [agents, session] = await Promise.all([
      this.#client.app.agents({ throwOnError: true }),
      this.#client.session.get({ path: { id: sessionID }, throwOnError: true }),
    ]);
    // The declarations are older than these lists.
    const holders = [agents.data.find(({ name }) => name === agent), session.data] as unknown as ({ permission?: Rule[] } | undefined)[];
    return holders.flatMap((holder) => holder?.permission ?? []);
  }
}

function matches(pattern: string, name: string) {
  return new RegExp(`^${pattern.replace(/[^\w*?]/g, "\\$&").replaceAll("*", ".*").replaceAll("?", ".")}$`).test(name);
}

function allowsEveryCommand(rules: Rule[]) {
  const last = rules.findLast(({ permission, pattern, action }) => matches(permission, "bash") && (pattern === "*" || action !== "allow"));
  return last?.action === "allow";
}

async function askAsBash(lines: Line[], allowsAll: boolean, ctx: ToolContext) {
  const patterns = new Set<string>();
  const directories = new Set<string>();
  for (const line of lines) {
    directories.add(line.dir);
    const variables = assignments(line.env);
    for (const { texts, words } of await commandsOf(line, allowsAll)) {
      const [name = "", ...operands] = words;
      if (fileCommands.includes(name)) operands.flatMap((word) => directoryOf(word, line.dir)).forEach((dir) => directories.add(dir));
      if (directoryCommands.includes(name) || keywords.includes(name)) continue;
      for (const text of texts) {
        patterns.add(text);
        if (variables) patterns.add(`${variables} ${text}`);
      }
    }
  }

  const command = lines.map((line) => line.command).join("\n");
  const outside = [...directories].filter((dir) => !isInProject(dir, ctx));
  if (outside.length > 0) {
    const globs = outside.map((dir) => join(dir, "*"));
    await ctx.ask({ permission: "external_directory", patterns: globs, always: globs, metadata: { command, directories: outside, patterns: globs } });
  }
  // A script with no command in it, such as `>file`, must not run where the bash tool is off.
  if (patterns.size === 0) patterns.add(command);
  // "Always" covers these very commands. A wildcard in one would make it a rule for others.
  const always = [...patterns].filter((pattern) => !/[*?]/.test(pattern));
  await ctx.ask({ permission: "bash", patterns: [...patterns], always, metadata: { command } });
}

async function commandsOf({ command, typed }: Line, allowsAll: boolean): Promise<SimpleCommand[]> {
  const { commands, syntax_error } = await parseShell(command);
  if (commands) return commands;
  if (!syntax_error) throw new Error("jobcar did not answer; `jobcar doctor` checks it");
  if (!typed && !allowsAll) throw new Error(`The command cannot be checked against the rules for bash: ${syntax_error}`);
  // Anything between two of the shell's separators might be a command.
  const pieces = command.split(/[;&|(){}`\n]|\b(?:if|then|elif|else|while|until|do)\s/).map((piece) => piece.trim()).filter(Boolean);
  return pieces.map((piece) => ({ texts: [piece], words: piece.split(/\s+/) }));
}

/** Returns the directory that an argument names or is in, if that can be told without running anything. */
function directoryOf(word: string, dir: string): string[] {
  const path = expandHome(word.replace(/^(["'])(.*)\1$/s, "$2")).replace(/[?*[].*/s, "");
  if (word.startsWith("-") || !path || /[$`]/.test(path)) return [];
  const absolute = resolve(dir, path);
  try {
    if (statSync(absolute).isDirectory()) return [absolute];
  } catch {
    // It is yet to be made.
  }
  return [dirname(absolute)];
}

function isInProject(path: string, { directory, worktree }: ToolContext) {
  const roots = worktree === "/" ? [directory] : [directory, worktree]; // "/" stands for no repository
  return roots.some((root) => !relative(root, path).startsWith(".."));
}

let isGuarded: boolean | undefined;

/** Looks in the code that opencode has loaded for a hook that runs before tools, and for the word bash. */
function anotherPluginGuardsBash() {
  if (isGuarded !== undefined) return isGuarded;
  const files = Object.keys(createRequire(import.meta.url).cache).filter((file) => !/\$bunfs|\/plugins\/jobcar(\/[\w-]+)?\.ts$|\/@opencode-ai\//.test(file));
  const sources = files.flatMap((file) => {
    try {
      return [readFileSync(file, "utf8")];
    } catch {
      return []; // a module that is built in
    }
  });
  isGuarded = sources.some((source) => source.includes("tool.execute.before")) && sources.some((source) => /\bbash\b/i.test(source));
  return isGuarded;
}
