import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import http from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { pipeline } from "node:stream";
import { requiredPath } from "./env.ts";

const BINARY = requiredPath("CALLSPEC_UI_SERVER");
const PAGE = join(import.meta.dirname, "../../dist");
const HOST = "127.0.0.1";

/** Decides what the proxy does with an API request. It may take its time. */
type Gate = (request: http.IncomingMessage) => Verdict | Promise<Verdict>;
type Verdict = "pass" | "502";

/** `ui_server` with a database of its own, behind a proxy that can be made to misbehave. */
export class Server {
  gate?: Gate;

  #proxy = http.createServer((request, response) => this.#forward(request, response));
  #process?: ChildProcess;
  #port = 0;
  #folder = "";

  get url(): string {
    return `http://${HOST}:${(this.#proxy.address() as AddressInfo).port}/`;
  }

  async start() {
    this.#folder ||= await mkdtemp(join(tmpdir(), "callspec-page-"));
    if (!this.#proxy.listening) await once(this.#proxy.listen(0, HOST), "listening");

    const db = join(this.#folder, "chat.db");
    const options = ["--scenario", "--port", "0", "--db", db, "--page", PAGE];
    const child = spawn(BINARY, options, { stdio: ["ignore", "pipe", "ignore"] });
    this.#process = child;
    for await (const line of createInterface(child.stdout)) {
      const address = /Open (http:\S+)/.exec(line)?.[1];
      if (!address) continue;
      this.#port = Number(new URL(address).port);
      return;
    }
    throw new Error(`${BINARY} ${options.join(" ")} ended before it listened.`);
  }

  async stop(signal: "SIGTERM" | "SIGKILL") {
    this.#port = 0;
    if (this.#process?.kill(signal)) await once(this.#process, "exit");
  }

  cutConnections() {
    this.#proxy.closeAllConnections();
  }

  /** Runs a whole turn as another device would, of which no tab is told. */
  async sendElsewhere(threadId: string, text: string) {
    const message = { id: crypto.randomUUID(), role: "user", parts: [{ type: "text", text }] };
    const response = await fetch(`http://${HOST}:${this.#port}/api/chat`, {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ id: threadId, trigger: "submit-message", messages: [message] }),
    });
    const body = await response.text();
    if (!response.ok) throw new Error(body);
  }

  async [Symbol.asyncDispose]() {
    await this.stop("SIGKILL");
    this.#proxy.close();
    this.cutConnections();
    await rm(this.#folder, { recursive: true, force: true });
  }

  async #forward(request: http.IncomingMessage, response: http.ServerResponse) {
    const verdict = request.url?.startsWith("/api/") ? await this.gate?.(request) : "pass";
    if (verdict === "502" || this.#port === 0) return badGateway(response);

    const { method, url: path, headers } = request;
    const options = { host: HOST, port: this.#port, method, path, headers, agent: false };
    const upstream = http.request(options, (reply) => {
      response.writeHead(reply.statusCode ?? 502, reply.headers).flushHeaders();
      pipeline(reply, response, () => {});
    });
    upstream.on("error", () => (response.headersSent ? response.destroy() : badGateway(response)));
    response.on("close", () => upstream.destroy());
    request.pipe(upstream);
  }
}

function badGateway(response: http.ServerResponse) {
  response.writeHead(502, { "content-type": "text/html" }).end("<h1>502 Bad Gateway</h1>");
}
