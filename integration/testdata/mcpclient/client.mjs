// Calls every tool of `jobcar mcp`. No reply may hold a null.
import assert from "node:assert/strict";
import { pathToFileURL } from "node:url";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ListRootsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const project = process.cwd();
const client = new Client({ name: "test", version: "0" }, { capabilities: { roots: {} } });
client.setRequestHandler(ListRootsRequestSchema, () => ({ roots: [{ uri: pathToFileURL(project).href }] }));
await client.connect(new StdioClientTransport({ command: "jobcar", args: ["mcp"], env: process.env, cwd: "/" }));

const { tools } = await client.listTools();
for (const tool of tools) assert.ok(tool.description && tool.inputSchema && tool.annotations, tool.name);
const uncalled = new Set(tools.map((tool) => tool.name));

async function blocks(name, args, options) {
  uncalled.delete(name);
  const result = await client.callTool({ name, arguments: args }, undefined, options);
  assert.ok(!result.isError, JSON.stringify(result));
  assert.doesNotMatch(JSON.stringify(result), /:null/);
  return result.content.map((block) => block.text);
}

/** Returns a reply's fields, with the blocks that follow them as text. */
async function call(name, args, options) {
  const [fields, ...rest] = await blocks(name, args, options);
  return { ...JSON.parse(fields), text: rest.join("\n") };
}
const start = async (command, more) => (await call("job_start", { command, description: "a test job", background: true, ...more })).job_id;

const done = await call("job_start", {
  command: 'pwd; echo "{\\"n\\":$N}" >$JOBCAR_RESULT', description: "count", agent_id: "counter", env: { N: "7" },
  schema: { type: "object", required: ["n"] },
});
assert.equal(done.text, project + "\n");
assert.deepEqual(done.structured.data, { n: 7 });
assert.equal((await call("job_get", { job_id: "counter" })).id, done.job_id);
assert.deepEqual(await blocks("job_output", { job_id: done.job_id }), [project + "\n"]);
assert.equal((await blocks("read", { uri: "agent://counter?q=.n" }))[0].trim(), "7");
assert.match((await client.readResource({ uri: "agent://counter" })).contents[0].text, /7/);

const sleeper = await start("sleep 1000");
assert.deepEqual((await call("job_list", { status: "running" })).jobs.map((job) => job.job_id), [sleeper]);
assert.equal((await call("job_wait", { job_id: sleeper, timeout_ms: 1 })).timed_out, true);
assert.equal((await call("hub", { op: "adopt", job_id: sleeper })).job_id, sleeper);
assert.equal((await call("job_watch", { job_id: sleeper, pattern: "never" })).watching, true);
const cancellation = new AbortController();
await assert.rejects(call("job_wait", { job_id: sleeper }, { signal: cancellation.signal, onprogress: () => cancellation.abort() }));
assert.equal((await call("hub", { op: "jobs" })).jobs.length, 1);
assert.equal((await call("hub", { op: "yield" })).state, "held");
assert.equal((await call("hub", { op: "send", to: "all", message: "hello" })).recipients[0].session, sleeper);
assert.ok((await call("hub", { op: "peers" })).peers);

/** A result rides on the reply that finds it ready, or else comes to the inbox. */
async function arrival(reply) {
  return reply.text || JSON.stringify((await call("inbox", { wait_ms: 60_000 })).results);
}
const stopped = await call("job_stop", { job_id: sleeper });
assert.equal(stopped.status, "cancelled");
assert.ok((await arrival(stopped)).includes(sleeper));

const other = await start("sleep 1000");
assert.equal((await call("hub", { op: "wait", ids: [other], timeout_ms: 1 })).timed_out, true);
assert.equal((await call("hub", { op: "cancel", ids: [other] })).results[0].job_id, other);
assert.deepEqual((await call("inbox", {})).results, []);

const echo = await start("cat", { stdin: true });
await call("job_input", { job_id: echo, text: "hello\n" });
assert.equal((await call("job_wait", { job_id: echo, pattern: "hel+o" })).line, "hello");
await call("hub", { op: "cancel", ids: [echo] });

const daemon = await call("daemon_start", { command: "echo up; cat", description: "an echo", ready_log: "up" });
const { job_id } = daemon;
const before = await call("job_get", { job_id });
assert.equal(before.working_dir, project);
assert.equal((await call("job_list", {})).daemons[0].job_id, job_id);
assert.equal((await call("daemon_restart", { job_id })).daemon_restarts, 1);
assert.notEqual((await call("job_get", { job_id })).pid, before.pid);
assert.equal((await call("job_wait", { job_id, pattern: "^up$" })).line, "up");
assert.equal((await call("job_stop", { job_id })).status, "cancelled");
assert.equal((await call("job_list", { daemons: true })).daemons[0].status, "cancelled");
await call("inbox", {}); // on a busy machine, its readiness comes as a notice

const maker = await call("job_start", { command: "echo made >$JOBCAR_ARTIFACTS/made", description: "make a file" });
assert.match((await blocks("job_fetch", { job_id: maker.job_id, to: project + "/fetched" })).join(), /made/);
uncalled.delete("job_apply");
const unapplied = await client.callTool({ name: "job_apply", arguments: { job_id: maker.job_id } });
assert.ok(unapplied.isError && /patch/.test(unapplied.content[0].text), JSON.stringify(unapplied));

assert.deepEqual([...uncalled], []);
await client.close();
console.log(`called ${tools.length} tools`);
