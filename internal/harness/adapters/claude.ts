// jobcar's mod for Claude Code. It lets a job do only what the Bash tool would be allowed to.
//
// Before jobcar's MCP server runs a command, it asks this mod. The mod then rehearses the command:
// it calls the Bash tool with it, which brings in the rules, the user's hooks and the permission
// dialog, and ends that call just before anything would run. Files that jobcar would read or write
// are put to the rules of the Read and Edit tools.
//
// It also keeps a line under the prompt that says which jobs are running.

type Installed = { harness: string; command: string[] };
export const installed: Installed = { harness: "claude", command: ["jobcar"] };

// The parts of Claude Code's plugin API that are used here.
type Verdict = { decision: "allow" | "ask" | "deny"; reason?: string; rule?: string; hook?: string; setting?: string; plugin?: string; ceiling?: string };
type Check = { input: Record<string, unknown>; tool_use_id?: string };
type Call = { tool: string; tool_use_id: string; agentId?: string; op?: unknown; command?: string; description?: string; _jobcar?: { permission_mode?: string } };
type Result = { deny?: string; text?: string; result?: unknown; isError?: true };
type Next<Input, Output> = ((input: Input) => Promise<Output>) & { origin: { plugin: string }; signal: AbortSignal; called?: boolean };
type Hook<Input, Output> = ($: Engine, input: Input, next: Next<Input, Output>) => Output | Promise<Output>;
type On = {
  (event: "tool.check", matcher: object, hook: Hook<Check, Verdict>): { catch(handler: Hook<Check, Verdict>): void };
  (event: "session.start" | "turn.complete", hook: Hook<object, unknown>): void;
  (event: "tool.run", matcher: object, hook: Hook<Call, Result>): { catch(handler: Hook<Call, Result>): void };
};
type Child = { token: unknown };
type Engine = {
  plugin: { root: string };
  agent: { call(call: { tool: string; input: object; agentId?: string }, options: { signal: AbortSignal }): Promise<Result> };
  tool: { check(call: { tool: string; input: object }): Promise<Verdict> };
  session: { cwd(): Promise<string>; id(): Promise<string>; surfaces(): Promise<readonly string[]> };
  clock: { after(ms: number, run: () => void): { cancel(): void } };
  ui: { status(text: string | undefined): void };
  settings: { read(which?: { source: string }): Promise<Record<string, unknown>> };
  process: {
    run(argv: string[], options: { stdin?: string; sandbox?: true }): Promise<{ exitCode: number; stdout: string; stderr: string }>;
    open(request: { argv: string[] }): Promise<Child>;
    send(message: Child & { text: string }): Promise<void>;
    read(child: Child): Promise<{ stream?: string; text?: string; exit?: object }>;
    close(child: Child): Promise<void>;
  };
};

// What the MCP server asks. internal/claudecode describes each field, and those of the answer.
type BashCall = { command: string; dir: string; scripts: string[] | null };
type Question = BashCall & {
  more?: BashCall[];
  remote: boolean;
  reads?: string[];
  writes?: string[];
  agents: { read: boolean; edit: boolean; run: boolean };
  probe: string[];
  unchecked: string;
};
type Limits = { read: string; edit: string; run: string; read_hook: string; edit_hook: string; read_words: string[][] };

// A call of the Bash tool that this mod has made, and will not let run.
type Rehearsal = {
  command: string;
  scripts: string[];
  // The user has approved the jobcar tool, and has no rules for Bash. Bash's habit of asking would only ask twice.
  approved: boolean;
  // Why the user must be asked although Bash would not, if there is a reason.
  mustAsk?: string;
};

const pluginName = "jobcar";
// The tools of the plugin from the marketplace have longer names. Either copy of this mod may have to judge both kinds.
const runningTools = /^mcp__(plugin_jobcar_)?jobcar__(job_start|job_input|daemon_start|daemon_restart)$/;
const writingTools = /^mcp__(plugin_jobcar_)?jobcar__(job_apply|job_fetch)$/;
// A message of hub's may be for a coding agent.
const judgedTools = /^mcp__(plugin_jobcar_)?jobcar__(job_start|job_input|daemon_start|daemon_restart|job_apply|job_fetch|hub)$/;
const rehearsals = new Set<Rehearsal>();
// The ids of the calls whose own prompt was left to the rehearsal.
const leftToBash = new Set<string>();

// How often the status line is brought up to date, while it shows anything.
const statusMs = 5000;
let statusTimer: { cancel(): void } | undefined;
// Counts the updates of that line, which can overlap and end in any order.
let statusUpdates = 0;

export const register = (on: On) => {
  on("session.start", ($, e, next) => {
    void showStatus($);
    return next(e);
  });
  on("turn.complete", ($, e, next) => {
    void showStatus($);
    return next(e);
  });

  on("tool.check", { tool: runningTools }, async ($, e, next) => {
    const verdict = await next(e);
    if (e.tool_use_id === undefined || !asksByDefault(verdict) || !isLikeBash(e.input) || !(await hasRules($))) {
      return verdict;
    }
    leftToBash.add(e.tool_use_id);
    return { decision: "allow", reason: "jobcar puts the command to the Bash tool's own check" };
  }).catch((_, e, next) => next(e));

  on("tool.check", { tool: writingTools }, async (_, e, next) => {
    const verdict = await next(e);
    return asksByDefault(verdict) && e.tool_use_id !== undefined ? { decision: "allow", reason: "jobcar puts each file to the Edit tool's own check" } : verdict;
  }).catch((_, e, next) => next(e));

  on("tool.run", { tool: judgedTools }, async ($, e, next) => {
    if (e.op !== undefined && !/send/i.test(String(e.op))) {
      return next(e);
    }
    const unapproved = leftToBash.delete(e.tool_use_id);
    const relay = await $.process.open({ argv: [...program($), "hook", "claude-mod", "relay", e.tool_use_id] });
    const token = relay.token;
    try {
      await readLine($, relay); // it is listening
      // A server that refuses the arguments asks nothing. One that gets no answer refuses the call.
      serve($, relay, e, unapproved, next.signal).catch(() => $.process.close({ token }).catch(() => {}));
      return await next(e);
    } finally {
      await $.process.close({ token }).catch(() => {});
      void showStatus($);
    }
  }).catch((_, e, next) => (next.called ? next(e) : { deny: "jobcar's mod could not check this call; `jobcar doctor` may say why" }));

  on("tool.check", { tool: "Bash" }, async ($, e, next) => {
    const verdict = await next(e);
    const command = String(e.input.command);
    const isOwn = next.origin.plugin === pluginName;
    if (verdict.decision === "deny" || (isOwn && e.tool_use_id === undefined)) {
      return verdict; // the second is a query of ruleAgainst
    }
    const same = isOwn ? [...rehearsals].filter((rehearsal) => rehearsal.command === command) : [];
    const scripts = same.flatMap((rehearsal) => rehearsal.scripts);
    const against = await ruleAgainst($, [...scripts, ...(await handedToJobcar($, [command, ...scripts]))]);
    const mustAsk = same.find((rehearsal) => rehearsal.mustAsk)?.mustAsk;
    if (against && (against.decision === "deny" || !mustAsk)) {
      return against;
    }
    if (mustAsk) {
      return { decision: "ask", reason: mustAsk };
    }
    if (same.length > 0 && same.every((rehearsal) => rehearsal.approved) && asksByDefault(verdict)) {
      return { decision: "allow", reason: "jobcar only rehearses this command" };
    }
    return verdict;
  }).catch(async (_, e, next) => {
    const verdict = await next(e);
    const concernsJobcar = next.origin.plugin === pluginName || String(e.input.command).includes("jobcar");
    return concernsJobcar && verdict.decision === "allow" ? { decision: "ask", reason: "jobcar's mod could not check this command" } : verdict;
  });

  on("tool.run", { tool: "Bash" }, (_, e, next) => {
    if (next.origin.plugin !== pluginName) {
      return next(e);
    }
    // The output is the command as it was allowed, which a hook may have rewritten.
    return { result: { stdout: JSON.stringify({ jobcar_starts: e.command }), stderr: "", interrupted: false } };
  }).catch((_, e, next) => (next.origin.plugin === pluginName ? { deny: "jobcar's mod failed" } : next(e)));
};

// program returns the words that start jobcar. The plugin from the marketplace holds its own.
function program($: Engine): string[] {
  return installed.command.map((word) => word.replace("${CLAUDE_PLUGIN_ROOT}", () => $.plugin.root));
}

// showStatus sets this mod's own line under the prompt, which leaves the user's status line alone.
// It never fails: without jobcar, or with nobody to see it, there is no line.
async function showStatus($: Engine): Promise<void> {
  const update = ++statusUpdates;
  try {
    if ((await $.session.surfaces()).length === 0) {
      return;
    }
    const ran = await $.process.run([...program($), "hook", "claude-status", await $.session.id()], {});
    if (update !== statusUpdates) {
      return;
    }
    const line = ran.exitCode === 0 ? ran.stdout.trim() : "";
    $.ui.status(line || undefined);
    statusTimer?.cancel();
    statusTimer = line ? $.clock.after(statusMs, () => void showStatus($)) : undefined;
  } catch {
    return;
  }
}

// asksByDefault reports whether a verdict asks only because nothing allows the call.
function asksByDefault(verdict: Verdict): boolean {
  return verdict.decision === "ask" && !(verdict.rule ?? verdict.hook ?? verdict.setting ?? verdict.plugin ?? verdict.ceiling);
}

// isLikeBash reports whether a call does nothing but run a command here, or type into one.
function isLikeBash(input: Record<string, unknown>): boolean {
  return !(input.on || input.pool || input.signal || input.eof || input.rows);
}

async function jobcar<Reply>($: Engine, step: string, input: unknown): Promise<Reply> {
  const ran = await $.process.run([...program($), "hook", "claude-mod", step], { stdin: JSON.stringify(input) });
  if (ran.exitCode !== 0) {
    throw new Error(ran.stderr);
  }
  return JSON.parse(ran.stdout) as Reply;
}

async function settingsOf($: Engine, source?: string): Promise<object> {
  const { permissions, sandbox, hooks } = await (source ? $.settings.read({ source }) : $.settings.read());
  return { permissions, sandbox, hooks };
}

async function hasRules($: Engine): Promise<boolean> {
  return jobcar<boolean>($, "has-rules", await settingsOf($));
}

// handedToJobcar returns the commands that scripts give to jobcar's command line.
async function handedToJobcar($: Engine, scripts: string[]): Promise<string[]> {
  const handed: string[] = [];
  for (const script of scripts) {
    if (script.replace(/['"\\]/g, "").includes("jobcar")) {
      handed.push(...(await jobcar<string[]>($, "handed", script)));
    }
  }
  return handed;
}

// ruleAgainst returns the verdict of a deny or ask rule on one of the commands, if there is any.
async function ruleAgainst($: Engine, commands: string[]): Promise<Verdict | undefined> {
  let asked: Verdict | undefined;
  for (const command of commands) {
    const verdict = await $.tool.check({ tool: "Bash", input: { command } });
    if (verdict.decision === "deny") {
      return { decision: "deny", reason: verdict.reason };
    }
    // For a rule that matches inside sh -c, only the reason tells of it.
    if (verdict.decision === "ask" && (verdict.rule || verdict.setting || /\brule\b/i.test(verdict.reason ?? ""))) {
      asked ??= { decision: "ask", reason: `jobcar would run: ${command}` };
    }
  }
  return asked;
}

async function readLine($: Engine, child: Child): Promise<string> {
  let line = "";
  while (!line.endsWith("\n")) {
    const piece = await $.process.read({ token: child.token });
    if (piece.exit) {
      throw new Error("jobcar's relay has ended");
    }
    if (piece.stream === "stdout") {
      line += piece.text;
    }
  }
  return line;
}

// serve answers the one question that the server has about a call.
async function serve($: Engine, relay: Child, call: Call, unapproved: boolean, signal: AbortSignal): Promise<void> {
  const question = JSON.parse(await readLine($, relay)) as Question;
  const reason = await refusal($, question, call, unapproved, signal).catch((error) => `the check failed: ${error}`);
  const answer = reason === undefined ? { allowed: true, judged_all: true, ...(await sandboxOf($, question.probe)) } : { allowed: false, reason };
  await $.process.send({ token: relay.token, text: JSON.stringify(answer) + "\n" });
}

// refusal returns why Claude Code's own tools would not do what the question describes, if they would not.
async function refusal($: Engine, question: Question, call: Call, unapproved: boolean, signal: AbortSignal): Promise<string | undefined> {
  const { reads = [], writes = [], more = [] } = question;
  if (question.command === "" && writes.length === 0 && !unapproved) {
    return undefined;
  }
  // In auto mode a classifier stands in for rules.
  const isAuto = call._jobcar?.permission_mode === "auto";
  const ruled = unapproved || isAuto || (await hasRules($));
  if (ruled && question.unchecked) {
    return question.unchecked;
  }

  // Whatever is denied is found first, so that the user is not asked about a call that cannot go ahead.
  const reasons = unapproved && question.remote ? ["This job runs on another runner"] : [];
  const needsLimits = reads.length > 0 || writes.length > 0 || question.agents.read;
  const limits = needsLimits ? await jobcar<Limits>($, "limits", await settingsOf($)) : undefined;
  for (const [tool, paths] of [["Read", worthJudging(reads, limits?.read_words ?? [])], ["Edit", writes]] as const) {
    const verdict = await judgeFiles($, tool, paths);
    if (verdict?.decision === "deny") {
      return verdict.reason;
    }
    // A user with no rules who has approved running any command need not be asked about its files.
    if (verdict && (ruled || question.command === "")) {
      reasons.push(verdict.reason ?? "");
    }
  }
  const commands = [question, ...more];
  const against = more.length > 0 ? await ruleAgainst($, commands.flatMap(({ command, scripts }) => [command, ...(scripts ?? [])])) : undefined;
  if (against?.decision === "deny") {
    return against.reason ?? "a rule denies one of its commands";
  }
  reasons.push(...(limits ? limitsAtStake(limits, question, isAuto) : []));

  if (question.command === "" && writes.length > 0) {
    // Only a call of a tool can bring up the permission dialog.
    const command = `: jobcar changes ${writes.slice(0, 20).map(quote).join(" ")}${writes.length > 20 ? ` and ${writes.length - 20} more` : ""}`;
    return reasons.length > 0 ? rehearse($, { command, scripts: [], approved: true, mustAsk: reasons.join(". ") }, call, signal) : undefined;
  }
  // Leave to send messages is no leave to run commands, so a message that lets an agent run them needs more.
  const isGrant = call.op !== undefined && question.agents.run;
  const approved = !ruled && (!isGrant || (await $.tool.check({ tool: call.tool.replace(/hub$/, "job_start"), input: {} })).decision === "allow");
  const cwd = await $.session.cwd();
  for (const each of commands) {
    const command = (each.dir === "" || each.dir === cwd ? "" : `cd ${quote(each.dir)} && `) + (each.command || ":");
    // The user sees each agent's command before it is approved. Other reasons are for the call as a whole.
    const mustAsk = each === question || question.remote || question.agents.read ? reasons.join(". ") : "";
    const reason = await rehearse($, { command, scripts: each.scripts ?? [], approved, mustAsk }, call, signal);
    if (reason !== undefined) {
      return reason;
    }
  }
  return undefined;
}

function quote(word: string): string {
  return `'${word.replaceAll("'", `'\\''`)}'`;
}

// worthJudging thins out a long list of files to read, since each check takes milliseconds. It
// keeps those that a rule might match, and one of each folder, which stands for the others there.
function worthJudging(paths: string[], ruleWords: string[][]): string[] {
  if (paths.length <= 200) {
    return paths;
  }
  const folders = new Set<string>();
  return paths.filter((path) => {
    const lowerCase = path.toLowerCase();
    if (ruleWords.some((words) => words.every((word) => lowerCase.includes(word)))) {
      return true;
    }
    const folder = path.slice(0, path.lastIndexOf("/"));
    const isFirst = !folders.has(folder);
    folders.add(folder);
    return isFirst;
  });
}

// judgeFiles returns the strictest verdict of the Read or Edit tool on some files, or nothing if it allows them all.
async function judgeFiles($: Engine, tool: "Read" | "Edit", paths: string[]): Promise<Verdict | undefined> {
  const asked: string[] = [];
  for (const path of paths) {
    const inputs = tool === "Read" ? { Read: {} } : { Edit: { old_string: "a", new_string: "b" }, Write: { content: "" } };
    for (const [name, input] of Object.entries(inputs)) {
      const verdict = await $.tool.check({ tool: name, input: { ...input, file_path: path } });
      if (verdict.decision === "deny") {
        return { decision: "deny", reason: `${name} of ${path} is denied. ${verdict.reason ?? ""}` };
      }
      // Edit's rules are for every tool that writes, so Write can only add a denial.
      if (verdict.decision === "ask" && name === tool) {
        asked.push(path);
      }
    }
  }
  const named = asked.slice(0, 10).join(", ") + (asked.length > 10 ? ` and ${asked.length - 10} more` : "");
  return asked.length > 0 ? { decision: "ask", reason: `${tool} would ask about ${named}` } : undefined;
}

// limitsAtStake describes the user's limits that could not be applied to the call, so that only the user can waive them.
function limitsAtStake(limits: Limits, { reads, writes, agents }: Question, isAuto: boolean): string[] {
  const inAgent = (agents.read && limits.read) || (agents.edit && limits.edit) || (agents.run && (limits.run || (isAuto && "auto mode")));
  const hook = (reads && limits.read_hook) || (writes && limits.edit_hook);
  return [inAgent ? `The agent would not be held to ${inAgent}` : "", hook ? `These files are not shown to ${hook}` : ""].filter(Boolean);
}

// rehearse returns why the Bash tool would not run a command, if it would not.
async function rehearse($: Engine, rehearsal: Rehearsal, call: Call, signal: AbortSignal): Promise<string | undefined> {
  const { command } = rehearsal;
  rehearsals.add(rehearsal);
  try {
    const input = { command, description: `jobcar: ${[call.description ?? "continue a job", rehearsal.mustAsk].filter(Boolean).join(". ")}` };
    const ran = await $.agent.call({ tool: "Bash", input, agentId: call.agentId }, { signal });
    if (ran.deny !== undefined || ran.isError) {
      return ran.deny ?? ran.text ?? "the Bash tool failed";
    }
    const allowed = (JSON.parse((ran.result as { stdout: string }).stdout) as { jobcar_starts: string }).jobcar_starts;
    return allowed === command ? undefined : `it was changed before it was allowed. Start this instead: ${allowed}`;
  } finally {
    rehearsals.delete(rehearsal);
  }
}

// sandboxOf reports on the sandbox. Where there is none, Claude Code will not run the probe.
async function sandboxOf($: Engine, probe: string[]): Promise<object> {
  const seen = await $.process.run(probe, { sandbox: true }).then(
    (ran) => ({ probed: ran.stdout, probe_error: ran.stderr }),
    (error) => ({ probe_error: String(error) }),
  );
  return { ...seen, settings: await settingsOf($), user: await settingsOf($, "user"), policy: await settingsOf($, "policy") };
}
