// A hub that knows only the official NATS client and jobcar's JSON subjects.
// Run it after: eval "$(jobcar --session hub env)"
import { connect } from "@nats-io/transport-node";

const { NATS_URL, NATS_USER, NATS_PASSWORD } = process.env;
const nats = await connect({ servers: NATS_URL, user: NATS_USER, pass: NATS_PASSWORD });

async function call(op, params) {
  const reply = (await nats.request(`jobcar.req.hub.hub.${op}`, JSON.stringify(params), { timeout: 90_000 })).json();
  if (reply.error) throw new Error(`${op}: ${reply.error.code}: ${reply.error.message}`);
  return reply;
}

// Data too large for a batch comes by reference, a piece at a time.
async function dataOf({ data, data_uri: uri }) {
  if (!uri) return data;
  let text = "";
  for (let piece = { next_offset: 0, size: 1 }; piece.next_offset < piece.size; text += piece.content) {
    piece = await call("read", { uri, offset: piece.next_offset });
  }
  return JSON.parse(text);
}

const schema = { type: "array", items: { type: "integer" } };
const inputs = { few: "3", many: "300000", broken: "'1.5 0.5 2'" };
for (const [name, input] of Object.entries(inputs)) {
  await call("start", {
    command: `echo "[$(seq $(tr -d "$QUOTE") | paste -s -d , -)]" >"$JOBCAR_RESULT"`,
    description: `list the numbers for ${name}`,
    type: "task", agent_id: name, background: true,
    schema, schema_mode: "strict", stdin_file: input, env: { QUOTE: "'" },
  });
}

const answers = {};
while (Object.keys(answers).length < Object.keys(inputs).length) {
  const batch = await call("inbox", { wait_ms: 60_000 });
  for (const { agent_id, status, structured } of batch.results) {
    answers[agent_id] = status === "completed" ? (await dataOf(structured)).reduce((a, b) => a + b) : structured.error.split(":")[0];
  }
  if (batch.delivery_id) await call("ack", { delivery_id: batch.delivery_id });
}
console.log(JSON.stringify(answers));
await nats.close();
