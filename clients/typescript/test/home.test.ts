// These tests run from integration/typescript_test.go, which gives them a temporary home and the program.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { type TestContext, test } from "node:test";
import { type Client, connect, type Result } from "jobcar-client";

async function open(t: TestContext, session: string): Promise<Client> {
  const client = await connect({ session });
  t.after(() => client.close());
  return client;
}

function cli(session: string, ...args: string[]) {
  return JSON.parse(execFileSync("jobcar", ["--session", session, ...args], { encoding: "utf8" }));
}

const description = "a test job";

test("a wait outlasts the death of the sidecar and the broker, and starts them again", async (t) => {
  const hub = await open(t, "restart");
  const { job_id } = await hub.start({ command: "cat", description, stdin: true });
  const waiting = hub.wait(job_id);
  const { sidecar, broker } = cli("restart", "status");
  process.kill(sidecar.pid, "SIGKILL");
  process.kill(broker.pid, "SIGKILL");
  await hub.call("input", { job_id, text: "once", eof: true });
  assert.equal((await waiting).result, "once");
  assert.equal((await hub.wait(job_id)).result, "once");
  assert.deepEqual(await hub.call("inbox", {}), { results: [] });
});

test("the inbox rejects what its handler throws on, and goes on", async (t) => {
  const hub = await open(t, "inbox");
  const bad = await hub.start({ command: "echo bad", description });
  const message = cli("other", "hub", "send", "inbox", "hello");
  const stop = new AbortController();
  const failed: string[] = [];
  const handle = async (result: Result) => {
    if (result.job_id !== bad.job_id) return stop.abort();
    assert.equal((await hub.run({ command: "echo mine", description })).result, "mine\n");
    await hub.start({ command: "echo good", description });
    throw new Error("cannot handle it");
  };
  await hub.inbox(handle, { signal: stop.signal, onError: (error) => failed.push(String(error)) });
  assert.deepEqual(failed.sort(), ["Error: cannot handle it", "Error: there is no onMessage"]);
  const { dead_letters } = await hub.call("dead_list", {});
  assert.deepEqual(dead_letters.map((letter) => letter.job_id).sort(), [bad.job_id, message.id]);
  assert.deepEqual(await hub.call("inbox", {}), { results: [] });
});

test("a handler that is interrupted leaves its result for the next", async (t) => {
  const hub = await open(t, "interrupted");
  await hub.start({ command: "true", description });
  const seen: boolean[] = [];
  for (const interrupted of [true, false]) {
    const stop = new AbortController();
    await hub.inbox(
      (_, { redelivered }) => {
        seen.push(redelivered);
        stop.abort();
        if (interrupted) throw new Error("interrupted");
      },
      { signal: stop.signal },
    );
  }
  assert.deepEqual(seen, [false, true]);
});

test("an inbox gets no result of a later conversation", async (t) => {
  const hub = await open(t, "epochs");
  const following = assert.rejects(
    hub.inbox(() => hub.call("session_new", {})),
    { code: "not_found" },
  );
  await hub.start({ command: "true", description });
  await following;
});

test("a worker hears of a stop, and its tasks are lost when it is aborted", async (t) => {
  const hub = await open(t, "stops");
  const abort = new AbortController();
  const working = hub.work({ pool: "stops", lease_ms: 2000, signal: abort.signal }, async (task) => {
    task.log("waiting");
    if (task.input === "leave") abort.abort();
    else await once(task.signal, "abort");
    task.signal.throwIfAborted();
  });
  const { job_id } = await hub.start({ pool: "stops", input: "hang" });
  await hub.call("wait", { job_id, pattern: "waiting" });
  await hub.call("stop", { job_id });
  assert.match((await hub.wait(job_id)).result, /the task was stopped/);
  assert.equal((await hub.run({ pool: "stops", input: "leave" })).cause, "lost");
  await working;
});

test("a worker keeps to its concurrency, outlasts its sidecar, and takes nothing once drained", async (t) => {
  const [hub, worker] = [await open(t, "limit"), await open(t, "limited")];
  const jobs = Array.from({ length: 30 }, (_, input) => ({ input }));
  await hub.startGroup("g", jobs, { pool: "limit" });
  const drain = new AbortController();
  const full = Promise.withResolvers<void>();
  let [calls, running, most] = [0, 0, 0];
  const working = worker.work({ pool: "limit", concurrency: 4, lease_ms: 60_000, drain: drain.signal }, async ({ input }) => {
    most = Math.max(most, ++running);
    if (++calls === 4) {
      process.kill(cli("limited", "status").sidecar.pid, "SIGKILL");
      full.resolve();
    }
    await full.promise;
    running--;
    return input;
  });
  const data = new Set();
  const status = await hub.waitGroup("g", (result) => data.add(result.structured?.data), { limit: 7 });
  assert.deepEqual([status.completed, data.size, calls, most], [30, 30, 30, 4]);
  drain.abort();
  await working;
  const { job_id } = await hub.start({ pool: "limit", input: 1 });
  assert.equal((await hub.call("work_take", { pool: "limit", wait_ms: 60_000 })).tasks[0]?.job_id, job_id);
});

test("errors name their cause", async (t) => {
  const hub = await open(t, "errors");
  await assert.rejects(connect({ program: "no-such-program" }), /cannot run no-such-program/);
  await assert.rejects(connect({ session: "a.b" }), { code: "invalid_argument", message: /holds '\.'/ });
  await assert.rejects(hub.wait("job_none"), { code: "not_found" });
  await assert.rejects(hub.startGroup("g", [{ command: "true" }, {}]), /line 2: command is required/);
  await assert.rejects(
    hub.work({ pool: "p", lease_ms: 50 }, () => {}),
    /lease_ms must be at least/,
  );
  const following = assert.rejects(
    hub.inbox(() => {}),
    /the client is closed/,
  );
  await hub.close();
  await following;
});
