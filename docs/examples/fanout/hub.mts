import { mkdir, writeFile } from "node:fs/promises";
import { connect } from "jobcar-client";

const jobcar = await connect({ session: "hub" });
await mkdir("pages", { recursive: true });

// If this program is killed and run again, the request_id finds the same group.
const tasks = Array.from({ length: 1000 }, (_, page) => ({ input: { page } }));
await jobcar.startGroup("book", tasks, { pool: "render", max_attempts: 3, request_id: "book" });

const status = await jobcar.waitGroup("book", async (result) => {
  if (result.status !== "completed") throw new Error(result.result);
  await writeFile(`pages/${result.job_id}.json`, JSON.stringify(result.structured?.data));
  console.log(`${result.job_id} took ${result.attempts} attempt(s)`);
});
console.log(`${status.completed} of ${status.total} pages are done`);
await jobcar.close();
