#!/usr/bin/env node
// @ts-check
// Runs jobcar from a copy in the user's home directory. Its services and adapters start it
// again long after this command, when npm may have deleted the package.
const { spawn } = require("node:child_process");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");

/** @type {(message: string) => never} */
function fail(message) {
  console.error(`jobcar: ${message}`);
  process.exit(1);
}

function findManifest() {
  const name = `jobcar-${process.platform}-${process.arch}`;
  try {
    return require.resolve(`${name}/package.json`);
  } catch {
    fail(`the package ${name} is missing. jobcar runs on Linux and macOS, on x64 and arm64, and needs npm's optional dependencies`);
  }
}

/** Returns the path of the copy, which it makes the first time. */
function keepProgram() {
  const manifest = findManifest();
  const kept = path.join(os.homedir(), require(manifest).keptAt);
  if (fs.existsSync(kept)) return kept;
  const temporary = `${kept}.${process.pid}.tmp`;
  try {
    fs.mkdirSync(path.dirname(kept), { recursive: true });
    fs.writeFileSync(temporary, fs.readFileSync(path.join(path.dirname(manifest), "jobcar")), { mode: 0o755, flush: true });
    fs.renameSync(temporary, kept);
  } catch (error) {
    if (fs.existsSync(temporary)) fs.rmSync(temporary);
    fail(`cannot copy the program to ${kept}: ${error}`);
  }
  return kept;
}

const program = keepProgram();
// Jobs that call jobcar get the copy too.
const env = { ...process.env, PATH: [path.dirname(program), process.env.PATH].filter(Boolean).join(path.delimiter) };
const child = spawn(program, process.argv.slice(2), { stdio: "inherit", env });

// A terminal sends these to the program as well, and a second one would kill it.
for (const signal of ["SIGINT", "SIGQUIT"]) process.on(signal, () => {});
for (const signal of /** @type {const} */ (["SIGTERM", "SIGHUP"])) process.on(signal, () => child.kill(signal));

child.on("error", (error) => fail(`cannot run ${program}: ${error.message}`));
child.on("exit", (code, signal) => process.exit(signal ? 128 + os.constants.signals[signal] : code));
