// The servers that the pages' tests start.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempDisposable } from "node:fs/promises";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

export function setting(name) {
  const value = process.env[name];
  if (!value) throw new Error(`${name} is not set. \`cargo xtask acceptance\` runs these tests.`);
  return value;
}

/** The path of one of the workspace's programs. */
export const built = (name) => join(setting("CALLSPEC_PROGRAMS"), name);

/** A folder that goes when it is disposed of. */
export const scratchFolder = () => mkdtempDisposable(join(tmpdir(), "callspec-pages-"));

export async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await server[Symbol.asyncDispose]();
  return port;
}

/** A process that is killed when it is disposed of. */
export class Program {
  constructor(path, options, environment = process.env) {
    this.child = spawn(path, options.map(String), { env: environment, stdio: ["ignore", "pipe", "ignore"] });
  }

  /** The address that it prints first. */
  async url() {
    for await (const line of createInterface(this.child.stdout)) {
      const address = /http:\/\/[\d.:]+/.exec(line)?.[0];
      if (address) return address;
    }
    throw new Error(`${this.child.spawnfile} ended before it listened.`);
  }

  async [Symbol.asyncDispose]() {
    if (this.child.kill("SIGKILL")) await once(this.child, "exit");
  }
}
