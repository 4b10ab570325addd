// Runs every case in both browsers, each against a server of its own.

import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { type Browser, launch, type LaunchOptions } from "puppeteer-core";
import { content } from "./cases/content.ts";
import { failures } from "./cases/failures.ts";
import { input } from "./cases/input.ts";
import { pauses } from "./cases/pauses.ts";
import { threads } from "./cases/threads.ts";
import { requiredPath } from "./support/env.ts";
import { Server } from "./support/server.ts";
import { type Cases, Tab } from "./support/tab.ts";

const BROWSERS: Record<string, LaunchOptions> = {
  Chromium: {
    executablePath: requiredPath("CALLSPEC_CHROMIUM"),
    // Chromium's sandbox does not start as root.
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--disable-component-update",
      ...(process.getuid?.() === 0 ? ["--no-sandbox"] : []),
    ],
  },
  Firefox: { browser: "firefox", executablePath: requiredPath("CALLSPEC_FIREFOX") },
};

const CASES: Cases = { ...content, ...threads, ...pauses, ...failures, ...input };

describe("the chat page", { concurrency: true }, () => {
  for (const [browserName, options] of Object.entries(BROWSERS)) {
    describe(browserName, { concurrency: false }, () => {
      let browser: Browser;
      before(async () => {
        browser = await launch({
          ...options,
          defaultViewport: { width: 1000, height: 700 },
          timeout: 120_000,
        });
      });
      after(() => browser?.close());

      for (const [name, run] of Object.entries(CASES)) test(name, () => runCase(browser, run));
    });
  }
});

async function runCase(browser: Browser, run: Cases[string]) {
  await using cleanup = new AsyncDisposableStack();
  const server = cleanup.use(new Server());
  const uncaught: unknown[] = [];

  async function openTab(url: string) {
    const page = cleanup.use(await browser.newPage());
    page.setDefaultTimeout(120_000);
    page.on("pageerror", (error) => uncaught.push(error));
    await page.goto(url);
    return new Tab(page);
  }

  await server.start();
  await run({ server, tab: await openTab(server.url), openTab });
  assert.deepEqual(uncaught, []);
}
