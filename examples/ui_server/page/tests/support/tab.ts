import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import type { Page } from "puppeteer-core";
import type { Server } from "./server.ts";

const PATIENCE_MS = 60_000;

/** What a test is given: a server, a tab that shows its page, and a way to open more. */
export type Setting = { server: Server; tab: Tab; openTab: (url: string) => Promise<Tab> };
export type Cases = Record<string, (setting: Setting) => Promise<void>>;

/** Repeats `check` until it no longer throws. */
export async function eventually<T>(check: () => Promise<T>): Promise<T> {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await setTimeout(25);
    }
  }
}

/** The page as a user sees it. Every method waits until what it needs is there. */
export class Tab {
  readonly page: Page;

  constructor(page: Page) {
    this.page = page;
  }

  /** Waits until the visible elements that match `selector` have these texts or values. */
  async shows(selector: string, ...expected: (string | RegExp)[]) {
    await eventually(async () => {
      const texts = await this.texts(selector);
      const matched = texts.map((text, index) => {
        const pattern = expected[index];
        return pattern instanceof RegExp && pattern.test(text) ? pattern : text;
      });
      assert.deepEqual({ [selector]: matched }, { [selector]: expected });
    });
  }

  async hides(selector: string) {
    await this.shows(selector);
  }

  texts(selector: string): Promise<string[]> {
    return this.page.evaluate(
      (query) =>
        Array.from(document.querySelectorAll<HTMLElement>(query))
          .filter((element) => element.checkVisibility())
          .map((element) =>
            element instanceof HTMLTextAreaElement ? element.value : element.innerText,
          )
          .map((text) => text.replaceAll(/\s+/g, " ").trim()),
      selector,
    );
  }

  /** Clicks the first usable control with this label or text, in the dialog if one is open. */
  async click(name: string, count = 1) {
    const find = () => eventually(() => this.page.evaluate(locate, name));
    // Some controls unfold only when the pointer is near.
    const near = await find();
    await this.page.mouse.move(near.x - 1, near.y);
    const { x, y } = await find();
    await this.page.mouse.click(x, y, { count });
  }

  async write(text: string) {
    await this.shows("#composer", /.*/);
    await this.page.focus("#composer");
    await this.page.keyboard.type(text);
  }

  async send(text: string) {
    await this.write(text);
    await this.shows("[aria-label=Send][aria-disabled=false]", "");
    await this.page.keyboard.press("Enter");
  }

  /** Sends a message, and waits for the end of its turn. */
  async ask(text: string) {
    const answers = await this.texts(".assistant");
    await this.send(text);
    await this.shows(".assistant", ...answers.map(() => /.*/), /.*/);
    await this.hides("output");
  }

  /** Presses Shift+Tab until the control with this label or text has the focus, and then Enter. */
  async reach(name: string) {
    const { keyboard } = this.page;
    await eventually(() => this.page.evaluate(locate, name));
    await keyboard.down("Shift");
    for (let presses = 0; !(await this.page.evaluate(isFocused, name)); presses++) {
      assert.ok(presses < 30, `The keyboard does not reach ${name}.`);
      await keyboard.press("Tab");
    }
    await keyboard.up("Shift");
    await keyboard.press("Enter");
  }

  async threadId(): Promise<string> {
    return eventually(async () => {
      const id = await this.page.evaluate(() => new URLSearchParams(location.search).get("thread"));
      assert.ok(id);
      return id;
    });
  }
}

/** Runs in the browser. */
function locate(name: string) {
  const scope = document.querySelector("dialog[open]") ?? document;
  const controls = scope.querySelectorAll("a, button:not([aria-disabled=true]), label, summary");
  const control = Array.from(controls).find(
    (element) =>
      element.checkVisibility() && (element.ariaLabel ?? element.textContent.trim()) === name,
  );
  if (!control) throw new Error(`No control is called ${name}.`);
  control.scrollIntoView({ block: "nearest" });
  const box = control.getBoundingClientRect();
  return { x: box.x + box.width / 2, y: box.y + box.height / 2 };
}

/** Runs in the browser. */
function isFocused(name: string) {
  const element = document.activeElement;
  return (element?.ariaLabel ?? element?.textContent.trim()) === name;
}
