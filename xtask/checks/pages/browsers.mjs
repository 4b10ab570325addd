// Running cases in Chromium and Firefox, and using a page as a person does.

import assert from "node:assert/strict";
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { launch } from "puppeteer-core";
import { setting } from "./programs.mjs";

export const MARKUP = "<img src=x onerror=document.title='run'><i>slanted</i>";
export const DESKTOP = { width: 1280, height: 800 };
export const PHONE = { width: 380, height: 760 };
const PATIENCE_MS = 60_000;

const BROWSERS = {
  Chromium: {
    executablePath: setting("CALLSPEC_CHROMIUM"),
    // Chromium's sandbox does not start as root.
    args: ["--disable-gpu", "--disable-quic", "--disable-component-update", ...(process.getuid?.() === 0 ? ["--no-sandbox"] : [])],
  },
  // Each browser shows one of the two colour schemes.
  Firefox: {
    browser: "firefox",
    executablePath: setting("CALLSPEC_FIREFOX"),
    extraPrefsFirefox: { "layout.css.prefers-color-scheme.content-override": 0 },
  },
};

/** Each of `cases` is given a tab, and a stack for what it starts. */
export function inBothBrowsers(page, cases) {
  for (const [browserName, options] of Object.entries(BROWSERS)) {
    describe(`${page} in ${browserName}`, () => {
      let browser;
      before(async () => {
        browser = await launch({ ...options, defaultViewport: DESKTOP, timeout: 120_000 });
      });
      after(() => browser?.close());
      for (const [name, run] of Object.entries(cases)) {
        test(`${browserName}: ${name}`, () => runCase(browser, `${page}-${browserName}`, run));
      }
    });
  }
}

async function runCase(browser, name, run) {
  await using cleanup = new AsyncDisposableStack();
  const page = cleanup.use(await browser.newPage());
  page.setDefaultTimeout(120_000);
  const uncaught = [];
  page.on("pageerror", (error) => uncaught.push(error));
  await run(new Tab(page, name), cleanup);
  assert.deepEqual(uncaught, []);
  assert.notEqual(await page.title(), "run");
}

/** Repeats `check` until it no longer throws. */
export async function eventually(check) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await setTimeout(50);
    }
  }
}

/** Every method waits until what it needs is there. */
class Tab {
  constructor(page, name) {
    this.page = page;
    this.name = name;
  }

  texts(selector) {
    return this.page.evaluate(
      (query) => Array.from(document.querySelectorAll(query), (element) => element.innerText.replaceAll(/\s+/g, " ").trim()),
      selector,
    );
  }

  /** Waits until the elements that match `selector` have all of `parts` in their text. */
  shows(selector, ...parts) {
    return eventually(async () => {
      const text = (await this.texts(selector)).join("\n");
      for (const part of parts) assert.ok(text.includes(part), `${selector} lacks ${part}: ${text.slice(0, 2000)}`);
    });
  }

  counts(selector, expected) {
    const count = () => this.page.evaluate((query) => document.querySelectorAll(query).length, selector);
    return eventually(async () => assert.equal(await count(), expected, selector));
  }

  /** Clicks the first control with `text` in it or in its label. */
  async click(text, selector = "a, button, summary") {
    const { x, y } = await eventually(() => this.page.evaluate(locate, text, selector));
    await this.page.mouse.click(x, y);
  }

  /** Types into the field with this name, in place of what it has, and presses Enter. */
  async submit(name, text) {
    await this.counts(`[name=${name}]`, 1);
    await this.page.$eval(`[name=${name}]`, (input) => input.select());
    await this.page.focus(`[name=${name}]`);
    await this.page.keyboard.press("Backspace");
    await this.page.keyboard.type(text);
    await this.page.keyboard.press("Enter");
  }

  /** Waits until part of the element can be seen with no scrolling, and nothing covers it. */
  hasInView(selector) {
    return eventually(async () => assert.ok(await this.page.$eval(selector, isInView), `${selector} is out of view`));
  }

  /** Checks that nothing is wider than the window, and saves a picture. */
  async looksRight(view) {
    const overflow = await this.page.evaluate(() => document.documentElement.scrollWidth - innerWidth);
    assert.ok(overflow <= 0, `${view} is ${overflow} px too wide`);
    const folder = setting("CALLSPEC_SCREENSHOTS");
    await mkdir(folder, { recursive: true });
    await this.page.screenshot({ path: join(folder, `${this.name}-${view}.png`) });
  }
}

/** Runs in the browser. */
function locate(text, selector) {
  const isIt = (element) => (element.ariaLabel ?? element.textContent).includes(text);
  const control = Array.from(document.querySelectorAll(selector)).find(isIt);
  if (!control) throw new Error(`No control has the text ${text}.`);
  control.scrollIntoView({ block: "center" });
  const box = control.getClientRects()[0];
  return { x: box.x + box.width / 2, y: box.y + box.height / 2 };
}

/** Runs in the browser. */
function isInView(element) {
  const box = element.getBoundingClientRect();
  return element.contains(document.elementFromPoint(box.x + box.width / 2, box.y + Math.min(box.height / 2, 20)));
}
