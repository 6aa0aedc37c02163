// These tests run from integration/typescript_test.go, on a fleet whose max_payload is 16 KB.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { mkdir, readFile, symlink, writeFile } from "node:fs/promises";
import { after, test } from "node:test";
import { type ActiveTask, connect } from "jobcar-client";

const server = process.env.FLEET_URL;
const hub = await connect({ server, session: "hub", creds: "fleet/hub.creds" });
const worker = await connect({ server, session: "worker", creds: "fleet/worker.creds" });

const long = 'é😀\u0001"'.repeat(20_000);
const handlers: Record<string, (task: ActiveTask<string>) => unknown> = {
  nothing: () => {},
  long: (task) => {
    task.log(long);
    return long;
  },
  deep: () => JSON.parse("[".repeat(63) + "]".repeat(63)),
  bigint: () => 1n,
  throws: () => Promise.reject(new Error(long)),
  copy: async (task) => {
    for (const { name } of task.files ?? []) await task.returnFile({ name, content: await task.readFile(name) });
  },
};
const drain = new AbortController();
const working = worker.work<string>({ pool: "p", concurrency: 8, drain: drain.signal }, (task) => handlers[task.input]?.(task));
after(async () => {
  drain.abort();
  await working;
  await Promise.all([hub.close(), worker.close()]);
});

const run = (input: string) => hub.run({ pool: "p", input });

test("whatever a handler returns or throws concerns only its own job", async () => {
  const [nothing, large, deep, bigint, throws] = await Promise.all(["nothing", "long", "deep", "bigint", "throws"].map(run));
  assert.deepEqual([nothing?.status, nothing?.structured], ["completed", null]);
  assert.ok(large?.structured?.data === long);
  assert.ok((await hub.call("output", { job_id: large.job_id })).size === Buffer.byteLength(`${long}\n`));
  assert.equal(JSON.stringify(deep?.structured?.data).length, 126);
  assert.match(bigint?.detail ?? "", /BigInt/);
  assert.equal(throws?.status, "failed");
});

test("each of many uploads keeps its name", async () => {
  const files = Array.from({ length: 40 }, (_, n) => ({ name: `${n + 10}`, content: "x".repeat(2000 + n) }));
  const result = await hub.run({ pool: "p", input: "copy", files });
  assert.deepEqual(
    result.files.map(({ name, size }) => `${name} ${size}`),
    files.map(({ name, content }) => `${name} ${content.length}`),
  );
});

test("files go to a worker and come back", async () => {
  const content = randomBytes(100_000);
  await mkdir("in/deep", { recursive: true });
  await writeFile("in/deep/a b?é%41.bin", content);
  await writeFile("in/empty", "");
  const result = await hub.run({ pool: "p", input: "copy", file: ["in/"], files: [{ name: "note", content: "one" }] });
  assert.deepEqual(
    result.files.map(({ name, size }) => `${name} ${size}`),
    ["in/deep/a b?é%41.bin 100000", "in/empty 0", "note 3"],
  );
  assert.deepEqual(await hub.readFile(result.job_id, "in/deep/a b?é%41.bin"), content);

  await hub.startGroup("shared", Array(3).fill({ file: ["in/deep"] }), { pool: "p", input: "copy" });
  const sizes: unknown[] = [];
  await hub.waitGroup("shared", ({ files }) => sizes.push(files[0]?.size));
  assert.deepEqual(sizes, [100_000, 100_000, 100_000]);

  await symlink("../fleet/hub.creds", "in/link");
  await assert.rejects(hub.start({ pool: "p", input: "copy", file: ["in"] }), /link is not a regular file/);
});

test("a large stdin, and a long list of files, arrive whole", async () => {
  const command = 'wc -c; cd "$JOBCAR_ARTIFACTS"; seq 400 | xargs touch';
  const result = await hub.run({ command, description: "make many files", stdin_file: long });
  assert.deepEqual([Number(result.result), result.files.length], [Buffer.byteLength(long), 400]);
});

test("a group may be larger than a request", async () => {
  const jobs = Array.from({ length: 100 }, (_, n) => ({ input: `${n}`.repeat(200) }));
  const { job_ids } = await hub.startGroup("large", jobs, { pool: "p" });
  const got: string[] = [];
  await hub.waitGroup("large", ({ job_id }) => got.push(job_id));
  assert.deepEqual(got.sort(), job_ids.sort());
});

test("credentials are read as they were saved, and wrong ones are named", async () => {
  const text = await readFile("fleet/hub.creds", "utf8");
  await writeFile("pasted.creds", `\ufeff${text.replaceAll("\n", "\r\n  ").trim()}`);
  await (await connect({ server, session: "hub", creds: "pasted.creds" })).close();
  await assert.rejects(connect({ server, session: "hub" }), { code: "permission_denied" });
  await assert.rejects(connect({ server, session: "hub", creds: "in/empty" }), /cannot use in\/empty/);
  await assert.rejects(connect({ server, session: "worker", creds: "fleet/hub.creds" }), /not for session worker/);
  await assert.rejects(connect({ server, session: "absent", creds: "fleet/absent.creds", outage_ms: 0 }), /no sidecar answers/);
});
