import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { promisify } from "node:util";
import { credsAuthenticator, type NodeConnectionOptions } from "@nats-io/transport-node";
import { JobcarError, messageOf } from "./errors.ts";
import type { Failure } from "./schema.ts";

export interface ConnectOptions {
  /** The session to act as. Without `server`, the default is that of the jobcar program. */
  session?: string;
  /** The state directory, if not the program's default. */
  home?: string;
  /** The jobcar program, if it is not `jobcar` on the PATH. */
  program?: string;
  /** A server on which the session's sidecar is already kept running. With it, no home or program is used. */
  server?: string;
  /** The session's credentials file for `server`. */
  creds?: string;
  /** Further options for the NATS client, such as `tls`. */
  nats?: NodeConnectionOptions;
  /** How long a single call waits for a sidecar that does not answer. Default: 15000. */
  outage_ms?: number;
}

/** Where a session's sidecar is. */
export interface Location {
  session: string;
  nats: NodeConnectionOptions;
  /** Starts the sidecar if need be, and returns its servers. Only a home has it. */
  start?: () => Promise<string[]>;
}

export async function locate(options: ConnectOptions): Promise<Location> {
  const { server, session, creds } = options;
  if (server === undefined) {
    if (creds !== undefined) throw new JobcarError("invalid_argument", "creds needs server");
    return locateInHome(options);
  }
  if (session === undefined || !/^[A-Za-z0-9][\w-]{0,127}$/.test(session)) {
    throw new JobcarError("invalid_argument", "server needs a session, whose name has only A-Z, a-z, 0-9, _ and -");
  }
  return { session, nats: { servers: split(server), ...logIn(creds) } };
}

async function locateInHome(options: ConnectOptions): Promise<Location> {
  const variables = async (): Promise<Record<string, string>> => JSON.parse(await run(options, "env", "--format", "json"));
  const env = await variables();
  if (!env.NATS_URL || !env.JOBCAR_SESSION) {
    throw new JobcarError(
      "invalid_argument",
      "the session uses a nats context, which this client cannot read; give server and creds",
    );
  }
  const nats: NodeConnectionOptions = {
    servers: split(env.NATS_URL),
    user: env.NATS_USER,
    pass: env.NATS_PASSWORD,
    ...logIn(env.NATS_CREDS),
  };
  if (env.NATS_CA || env.NATS_CERT) nats.tls = { caFile: env.NATS_CA, certFile: env.NATS_CERT, keyFile: env.NATS_KEY };
  const start = async () => {
    await run(options, "up");
    return split((await variables()).NATS_URL ?? "");
  };
  return { session: env.JOBCAR_SESSION, nats, start };
}

function split(servers: string): string[] {
  return servers.split(",").map((server) => server.trim());
}

/** Each reconnect reads the file again, so that it can be replaced without a restart. */
function logIn(creds: string | undefined): NodeConnectionOptions {
  if (!creds) return {};
  const read = () => {
    // Undo what an editor or a paste may have added: a BOM, CRLF, indents, blank lines.
    const lines = readFileSync(creds, "utf8").split("\n");
    const kept = lines.map((line) => line.trim()).filter(Boolean);
    return Buffer.from(`${kept.join("\n")}\n`);
  };
  const authenticator = credsAuthenticator(read);
  try {
    authenticator();
  } catch (cause) {
    throw new JobcarError("invalid_argument", `creds: cannot use ${creds}: ${messageOf(cause)}`, { cause });
  }
  return { authenticator };
}

/** Runs the jobcar program, and returns what it prints. */
async function run({ program = "jobcar", session, home }: ConnectOptions, ...args: string[]): Promise<string> {
  if (session !== undefined) args.push(`--session=${session}`);
  if (home !== undefined) args.push(`--home=${home}`);
  try {
    return (await promisify(execFile)(program, ["--json", ...args])).stdout;
  } catch (cause) {
    const { stdout } = cause as { stdout?: string };
    if (stdout?.startsWith('{"error":')) {
      const { error }: Failure = JSON.parse(stdout);
      throw new JobcarError(error.code, error.message);
    }
    throw new JobcarError(
      "invalid_argument",
      `cannot run ${program} (${messageOf(cause)}); install it, or give program or server`,
      { cause },
    );
  }
}
