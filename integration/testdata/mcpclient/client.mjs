// Calls every tool of `jobcar mcp`. The client checks each reply against the tool's output schema.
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
for (const tool of tools) assert.ok(tool.description && tool.outputSchema && tool.annotations, tool.name);
const uncalled = new Set(tools.map((tool) => tool.name));

async function call(name, args, options) {
  uncalled.delete(name);
  const result = await client.callTool({ name, arguments: args }, undefined, options);
  assert.ok(!result.isError, JSON.stringify(result));
  return result.structuredContent;
}
const start = async (command, more) => (await call("job_start", { command, description: "a test job", background: true, ...more })).job_id;

const done = await call("job_start", {
  command: 'pwd; echo "{\\"n\\":$N}" >$JOBCAR_RESULT', description: "count", agent_id: "counter", env: { N: "7" },
  schema: { type: "object", required: ["n"] },
});
assert.equal(done.result.result, project + "\n");
assert.deepEqual(done.result.structured.data, { n: 7 });
assert.equal((await call("job_get", { job_id: "counter" })).id, done.id);
assert.equal((await call("job_output", { job_id: done.id })).content, project + "\n");
assert.equal((await call("read", { uri: "agent://counter?q=.n" })).content.trim(), "7");
assert.match((await client.readResource({ uri: "agent://counter" })).contents[0].text, /7/);

const sleeper = await start("sleep 1000");
assert.deepEqual((await call("job_list", { status: "running" })).jobs.map((job) => job.id), [sleeper]);
assert.equal((await call("job_wait", { job_id: sleeper, timeout_ms: 1 })).timed_out, true);
assert.equal((await call("adopt", { job_id: sleeper })).job_id, sleeper);
const cancellation = new AbortController();
await assert.rejects(call("job_wait", { job_id: sleeper }, { signal: cancellation.signal, onprogress: () => cancellation.abort() }));
assert.equal((await call("hub", { op: "jobs" })).jobs.length, 1);
assert.equal((await call("hub", { op: "yield" })).state, "held");
assert.equal((await call("hub", { op: "send", to: "all", message: "hello" })).recipients[0].session, sleeper);
assert.ok((await call("hub", { op: "peers" })).peers);

/** A result rides on the reply that finds it ready, or else comes to the inbox. */
async function arrival(reply) {
  return reply.notice ?? JSON.stringify((await call("inbox", { wait_ms: 60_000 })).results);
}
const stopped = await call("job_stop", { job_id: sleeper });
assert.equal(stopped.job.status, "cancelled");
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
assert.equal(daemon.working_dir, project);
assert.equal((await call("daemon_list", {})).daemons[0].id, job_id);
assert.notEqual((await call("daemon_restart", { job_id })).pid, daemon.pid);
assert.equal((await call("daemon_status", { job_id })).daemon_restarts, 1);
assert.equal((await call("daemon_wait", { job_id, pattern: "^up$" })).line, "up");
assert.equal((await call("daemon_stop", { job_id })).job.status, "cancelled");
await call("inbox", {}); // on a busy machine, its readiness comes as a notice

assert.deepEqual([...uncalled], []);
await client.close();
console.log(`called ${tools.length} tools`);
