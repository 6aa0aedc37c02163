// Puts a call that runs a command, or types into one, before the harness's own shell
// tool, as the command lines that would do the same there. The files that a call would
// read or write go before the harness's tools for those.
import { statSync } from "node:fs";
import { homedir } from "node:os";
import { basename, resolve } from "node:path";
import { type Arguments, type Block, type Check, type Conversation, type Tool, callTool, textOf, toolPrefix } from "./bridge.ts";

type Variables = Record<string, string>;

/** One call of a shell tool. */
export type Line = {
  command: string;
  dir: string;
  env: Variables;
  /** It is input for a shell, and may be no whole command. */
  typed?: boolean;
};

/**
 * Throws unless the shell tool would run every one of the lines, and may ask the user.
 * If the harness would run something else in place of the last, such as the same in a
 * sandbox, it resolves to that.
 */
export type Shell = (lines: Line[]) => Promise<Line | undefined>;

/** A harness's rules. Each function throws unless they permit something, and may ask the user. */
export type Rules = {
  shell: Shell;
  files(access: "read" | "edit", paths: string[]): Promise<void>;
  /** The rules do not hold inside a coding agent, so the user must approve what they might have stopped. */
  agents(powers: Check["agents"], summary: string): Promise<void>;
};

/** The built-in tools of pi or oh-my-pi, called so that they do nothing. */
export type IdleTools = {
  shell: Shell;
  fileTools: { read: string; edit: string };
  checkFile(access: "read" | "edit", path: string): Promise<void>;
};

export const quote = (word: string) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);

export const assignments = (env: Variables) => Object.entries(env).map(([name, value]) => `${quote(name)}=${quote(value)}`).join(" ");

export const expandHome = (path: string) => path.replace(/^~(?=$|\/)/, homedir);

const shells = ["sh", "bash", "dash", "ash", "ksh", "mksh", "zsh", "fish", "csh", "tcsh", "nu", "pwsh"];

/** Refuses a harness's shell that is some other program, such as one that starts a sandbox. */
export function requirePlainShell(program: string | undefined) {
  if (program && !shells.includes(basename(program))) {
    throw new Error(`The shell tool runs its commands through ${program}, which a job cannot do. Use the shell tool.`);
  }
}

/** Reports whether a command may take its input as further commands. */
function readsCommands(command: string) {
  return command.split(/[^\w.-]+/).some((word) => [...shells, "SHELL", "ssh", "su", "sudo", "eval", "source", "xargs", "tmux"].includes(word));
}

/** Calls a tool, once the harness has permitted all that the call does. */
export async function callPermitted(tool: Tool, given: Arguments, from: Conversation, rules: Rules, signal?: AbortSignal): Promise<Block[]> {
  // A plain command is judged here, since the harness may rewrite it. The server says what any other call would do.
  const isPlain = !["jobs", "secret", "agent", "resume", "input"].some((name) => isGiven(given[name]));
  const commandJudged = tool.annotations.openWorldHint && (isPlain || tool.name === toolPrefix + "job_input");
  const args = commandJudged ? await permitted(tool.name, given, from, rules.shell) : given;
  const judge = (check: Check, summary: string) => permitCheck(check, summary, from, rules);
  return callTool(tool.name, args, from, { signal, checker: { commandJudged, judge } });
}

const isGiven = (value: unknown) => value !== undefined && value !== null && value !== "" && !(Array.isArray(value) && value.length === 0);

async function permitCheck(check: Check, summary: string, from: Conversation, rules: Rules) {
  if (check.reads) await rules.files("read", check.reads);
  if (check.writes) await rules.files("edit", check.writes);
  for (const { script, dir, env, stdin, on, pool } of check.commands ?? []) {
    const line = { command: script, dir: resolve(from.cwd, dir ?? ""), env: env ?? {} };
    if (await rules.shell(startLines(line, { stdin_file: stdin, on, pool }, from))) {
      throw new Error("The shell tool changes its commands, perhaps to confine them, and that cannot be done for a group, an agent or a job with a secret. Start plain jobs, one at a time.");
    }
  }
  if (check.agents.read) await rules.agents(check.agents, summary);
}

/** Returns the arguments to call the tool with, once the harness has permitted what they do. */
async function permitted(tool: string, given: Arguments, from: Conversation, shell: Shell): Promise<Arguments> {
  const args = withPlainValues(given);
  switch (tool.slice(toolPrefix.length)) {
    case "job_start":
    case "daemon_start":
      return permitStart(args, from, shell);
    case "daemon_restart":
      return permitRestart(args, from, shell);
    case "job_input":
      return permitInput(args, from, shell);
  }
  throw new Error(`This adapter cannot check ${tool}. Run \`jobcar install\` again.`);
}

const textNames = ["command", "working_dir", "on", "pool", "stdin_file", "job_id", "text"] as const;
type Call = Arguments & { [name in (typeof textNames)[number]]?: string } & { args?: string[]; keys?: string[]; env?: Variables };

/** Settles the type of each value that is checked, so that jobcar cannot read it in another way. */
function withPlainValues(given: Arguments): Call {
  const text = (name: string, value: unknown) => {
    if (typeof value === "object") throw new Error(`${name} must be text`);
    return String(value);
  };
  const call: Call = Object.fromEntries(Object.entries(given).filter(([, value]) => value !== null && value !== undefined));
  for (const name of textNames) {
    if (name in call) call[name] = text(name, call[name]);
  }
  for (const name of ["args", "keys"] as const) {
    if (name in call) call[name] = [decoded(call[name])].flat().map((item) => text(`each of ${name}`, item));
  }
  if ("env" in call) {
    const env = decoded(call.env);
    if (!(env instanceof Object) || Array.isArray(env)) throw new Error("env must be an object");
    call.env = Object.fromEntries(Object.entries(env).map(([name, value]) => [name, text("each value of env", value)]));
  }
  return call;
}

/** Reads a list or an object that a model has sent as JSON in a string. */
function decoded(value: unknown): unknown {
  try {
    return typeof value === "string" && /^\s*[[{]/.test(value) ? JSON.parse(value) : value;
  } catch {
    return value;
  }
}

async function permitStart(call: Call, from: Conversation, shell: Shell): Promise<Arguments> {
  if (!call.command) throw new Error("command is required");
  const command = call.args?.length ? [call.command.replace(/[ \t\r\n]+$/, ""), ...call.args.map(quote)].join(" ") : call.command;
  const line = { command, dir: resolve(from.cwd, expandHome(call.working_dir ?? "")), env: call.env ?? {} };
  const elsewhere = call.on || call.pool;
  const changed = await shell(startLines(line, call, from));

  if (!changed) return elsewhere ? call : { ...call, working_dir: line.dir };
  if (elsewhere) throw new Error("The shell tool changes its commands, perhaps to confine them, and that cannot follow one to another runner. Leave out on and pool.");
  if (call.worktree) throw new Error("The shell tool changes its commands, perhaps to confine them to this directory. Leave out worktree.");
  if (!statSync(line.dir, { throwIfNoEntry: false })?.isDirectory()) throw new Error(`working_dir ${line.dir} is not a directory`);
  return { ...call, command: changed.command, args: undefined, working_dir: changed.dir, env: changed.env };
}

/** The lines that stand for starting a job. The last is its command. */
function startLines(line: Line, start: Pick<Call, "stdin_file" | "on" | "pool">, from: Conversation): Line[] {
  const lines = start.stdin_file ? inputLines(line, start.stdin_file) : [];
  // The shell tool could reach another runner only by calling jobcar.
  const elsewhere = (["on", "pool"] as const).flatMap((name) => (start[name] ? [`--${name} ${quote(start[name])}`] : [])).join(" ");
  if (elsewhere) lines.push({ command: `jobcar start ${elsewhere} ${quote(line.command)}`, dir: from.cwd, env: {} });
  return [...lines, line];
}

async function permitRestart(call: Call, from: Conversation, shell: Shell): Promise<Arguments> {
  const { id, line } = await findJob(call, from);
  if (await shell([{ ...line, env: call.env ?? {} }])) {
    throw new Error("The shell tool changes its commands, perhaps to confine them, and a restart cannot. Stop the daemon, and start it anew.");
  }
  return { ...call, job_id: id };
}

/** What has been typed into each job since its last line end. A command may come in pieces. */
const unfinishedLines = new Map<string, string>();

async function permitInput(call: Call, from: Conversation, shell: Shell): Promise<Arguments> {
  const { id, line } = await findJob(call, from);
  const keys = (call.keys ?? []).flatMap((entry) => (entry.length === 1 ? entry : entry.split(/[ ,]/))).map(characterOf).join("");
  const text = ((unfinishedLines.get(id) ?? "") + (call.text ?? "") + keys).replaceAll("\r", "\n");
  // A change to the command is of no account: the job is running already.
  await shell(text.trim() ? inputLines(line, text) : [line]);

  const unfinished = text.slice(Math.max(text.lastIndexOf("\n"), text.lastIndexOf("\x03")) + 1);
  if (unfinished && readsCommands(line.command)) unfinishedLines.set(id, unfinished);
  else unfinishedLines.delete(id);
  return { ...call, job_id: id };
}

function characterOf(key: string) {
  if ([...key].length === 1) return key;
  if (/^(enter|return|(\^|(c|ctrl|control)[-+_])[jm])$/i.test(key)) return "\n";
  if (/^(\^|(c|ctrl|control)[-+_])c$/i.test(key)) return "\x03";
  return /^(space|tab)$/i.test(key) ? " " : "";
}

/** The lines that stand for giving text to a command. Text for a shell is a command too. */
function inputLines(line: Line, text: string): Line[] {
  const fed = { ...line, command: `${line.command.replace(/[\s;&]+$/, "")} <<< ${quote(text)}`, typed: true };
  const command = text.replaceAll("\x03", "\n").trim();
  return command && readsCommands(line.command) ? [{ ...line, command, typed: true }, fed] : [fed];
}

async function findJob(call: Call, from: Conversation): Promise<{ id: string; line: Line }> {
  const uncut = ["--max_chars", "100000000"];
  const reply = await callTool(toolPrefix + "job_get", { job_id: call.job_id }, from, { flags: uncut });
  const job = JSON.parse(textOf(reply)) as { id: string; command: string; command_argv?: string[]; working_dir?: string };
  // The last of argv is the command with its args.
  return { id: job.id, line: { command: job.command_argv?.at(-1) ?? job.command, dir: job.working_dir || from.cwd, env: {} } };
}
