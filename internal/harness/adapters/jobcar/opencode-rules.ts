// Asks opencode for the permissions that its bash tool would ask for: `bash` for each
// command of a script, and `external_directory` for each place outside the project.
// For the files that jobcar would read or write, it asks for `read` and `edit`.
// opencode itself applies the rules of the agent and the session, and asks the user.
import { readFileSync, statSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join, relative, resolve } from "node:path";
import type { Config, PluginInput, ToolContext } from "@opencode-ai/plugin";
import { type Check, type SimpleCommand, type Tool, parseShell } from "./bridge.ts";
import { type Line, type Rules, assignments, expandHome, requirePlainShell } from "./shell.ts";

type Rule = { permission: string; pattern: string; action: "allow" | "ask" | "deny" };

/** The permission for what another plugin might have stopped, since plugins cannot call each other, and for what a coding agent may do unseen. */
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
  async permitTool({ name, annotations }: Tool, ctx: ToolContext) {
    // A rule for all tools is already part of the check of a command, which must not be asked about twice.
    if (!annotations.openWorldHint || (await this.#rulesOf(ctx)).some(({ permission }) => permission !== "*" && matches(permission, name))) {
      await ctx.ask({ permission: name, patterns: ["*"], always: ["*"], metadata: {} });
    }
  }

  /** Returns the rules for one call. */
  of(ctx: ToolContext): Rules {
    return {
      shell: (lines) => this.#permitLines(lines, ctx),
      files: (access, paths) => this.#permitFiles(access, paths, ctx),
      agents: (powers, summary) => this.#permitAgents(powers, summary, ctx),
    };
  }

  async #permitLines(lines: Line[], ctx: ToolContext) {
    requirePlainShell(this.#shell);
    const [rules] = await Promise.all([this.#rulesOf(ctx), this.#requireBuiltin("bash")]);
    await askAsBash(lines, allowsAll(rules, "bash"), ctx);
    if (anotherPluginGuards("bash")) {
      await askUnchecked(lines.map(({ command }) => command), "Another plugin checks the bash tool's commands, and does not see a job's.", ctx);
    }
    return undefined;
  }

  async #permitFiles(access: "read" | "edit", paths: string[], ctx: ToolContext) {
    await this.#requireBuiltin(access);
    await askOutside(paths.map((path) => dirname(path)), {}, ctx);
    const patterns = paths.map((path) => relative(ctx.worktree, path));
    await ctx.ask({ permission: access, patterns, always: ["*"], metadata: { filepath: patterns.slice(0, 20).join(", "), diff: "" } });
    if (anotherPluginGuards(access === "read" ? "read" : "edit|write")) {
      await askUnchecked(patterns, `Another plugin checks the ${access} tool's files, and does not see these.`, ctx);
    }
  }

  async #permitAgents({ read, edit, run }: Check["agents"], summary: string, ctx: ToolContext) {
    const rules = await this.#rulesOf(ctx);
    const limited = Object.entries({ read, edit, bash: run }).filter(([name, granted]) => granted && !allowsAll(rules, name)).map(([name]) => name);
    if (limited.length > 0) await askUnchecked([summary], `The agent would not be held to the rules for ${limited.join(" and ")}.`, ctx);
  }

  async #requireBuiltin(name: string) {
    const { data: tools = [] } = await this.#client.tool.ids({ throwOnError: true });
    if (tools.filter((id) => id === name).length > 1) {
      throw new Error(`A custom tool has replaced the ${name} tool, perhaps to confine it, and jobcar cannot work through that. Use the ${name} tool.`);
    }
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

function allowsAll(rules: Rule[], name: string) {
  const last = rules.findLast(({ permission, pattern, action }) => matches(permission, name) && (pattern === "*" || action !== "allow"));
  return last?.action === "allow";
}

function askUnchecked(patterns: string[], reason: string, ctx: ToolContext) {
  return ctx.ask({ permission: unchecked, patterns, always: ["*"], metadata: { command: patterns.join("\n"), reason } });
}

/** Asks for those of some directories that are outside the project. */
async function askOutside(directories: Iterable<string>, metadata: object, ctx: ToolContext) {
  const outside = [...new Set(directories)].filter((dir) => !isInProject(dir, ctx));
  if (outside.length === 0) return;
  const globs = outside.map((dir) => join(dir, "*"));
  await ctx.ask({ permission: "external_directory", patterns: globs, always: globs, metadata: { ...metadata, directories: outside, patterns: globs } });
}

async function askAsBash(lines: Line[], isUnruled: boolean, ctx: ToolContext) {
  const patterns = new Set<string>();
  const directories = new Set<string>();
  for (const line of lines) {
    directories.add(line.dir);
    const variables = assignments(line.env);
    for (const { texts, words } of await commandsOf(line, isUnruled)) {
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
  await askOutside(directories, { command }, ctx);
  // A script with no command in it, such as `>file`, must not run where the bash tool is off.
  if (patterns.size === 0) patterns.add(command);
  // "Always" covers these very commands. A wildcard in one would make it a rule for others.
  const always = [...patterns].filter((pattern) => !/[*?]/.test(pattern));
  await ctx.ask({ permission: "bash", patterns: [...patterns], always, metadata: { command } });
}

async function commandsOf({ command, typed }: Line, isUnruled: boolean): Promise<SimpleCommand[]> {
  const { commands, syntax_error } = await parseShell(command);
  if (commands) return commands;
  if (!syntax_error) throw new Error("jobcar did not answer; `jobcar doctor` checks it");
  if (!typed && !isUnruled) throw new Error(`The command cannot be checked against the rules for bash: ${syntax_error}`);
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

let otherSources: string[] | undefined;

/** Looks in the code that opencode has loaded for a hook that runs before tools, and for the name of a tool, which is a pattern. */
function anotherPluginGuards(tool: string) {
  otherSources ??= readOtherSources();
  const name = new RegExp(`\\b(${tool})\\b`, "i");
  return otherSources.some((source) => name.test(source));
}

/** Returns the code that opencode has loaded, or nothing if it has no hook that runs before tools. */
function readOtherSources() {
  const files = Object.keys(createRequire(import.meta.url).cache).filter((file) => !/\$bunfs|\/plugins\/jobcar(\/[\w-]+)?\.ts$|\/@opencode-ai\//.test(file));
  const sources = files.flatMap((file) => {
    try {
      return [readFileSync(file, "utf8")];
    } catch {
      return []; // a module that is built in
    }
  });
  return sources.some((source) => source.includes("tool.execute.before")) ? sources : [];
}
