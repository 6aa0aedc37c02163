import { setTimeout } from "node:timers/promises";
import { connect } from "jobcar-client";

const jobcar = await connect(); // as $JOBCAR_SESSION
const drain = new AbortController();
process.once("SIGTERM", () => drain.abort());

const options = { pool: "render", concurrency: 16, lease_ms: 5000, drain: drain.signal };
await jobcar.work<{ page: number }>(options, async ({ input, signal }) => {
  console.log(`rendering page ${input.page}`);
  await setTimeout(200, null, { signal }); // the real work goes here
  return { page: input.page, html: `<h1>Page ${input.page}</h1>` };
});
await jobcar.close();
