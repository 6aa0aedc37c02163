// The TypeScript client as a `caller` of fronts.go: a line of JSON in, and a line of JSON out. It exits at the first error.
import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { connect, type JobOptions, type Op } from "../clients/typescript/src/index.ts";

const [program, home, session] = process.argv.slice(2);
const jobcar = await connect({ program, home, session });

const operations: Record<string, (params: never) => Promise<unknown>> = {
  start: (job: JobOptions) => jobcar.start(job),
  wait: ({ job_id }: { job_id: string }) => jobcar.wait(job_id),
  read: ({ uri }: { uri: string }) => text(jobcar.read(uri)),

  async inbox() {
    const told: unknown[] = [];
    const enough = new AbortController();
    const onResult = (result: unknown) => {
      told.push(result);
      enough.abort();
    };
    await jobcar.inbox(onResult, { signal: enough.signal, onEvent: (event) => void told.push(event) });
    return told;
  },

  async group({ name, jobs }: { name: string; jobs: JobOptions[] }) {
    const results: unknown[] = [];
    await jobcar.startGroup(name, jobs);
    await jobcar.waitGroup(name, (result) => void results.push(result));
    return results;
  },

  async fetch({ job_id, to }: { job_id: string; to: string }) {
    await mkdir(to);
    const { files } = await jobcar.call("result", { job_id });
    for (const { name } of files ?? []) await writeFile(join(to, name), await jobcar.readFile(job_id, name));
  },

  async work({ pool, count }: { pool: string; count: number }) {
    const drain = new AbortController();
    let left = count;
    await jobcar.work<{ word: string }>({ pool, concurrency: 16, drain: drain.signal }, ({ input }) => {
      if (--left === 0) drain.abort();
      return { word: input.word.toUpperCase() };
    });
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { op, params }: { op: Op; params: never } = JSON.parse(line);
  const reply = await (operations[op]?.(params) ?? jobcar.call(op, params));
  console.log(JSON.stringify(reply ?? null));
}
await jobcar.close();
