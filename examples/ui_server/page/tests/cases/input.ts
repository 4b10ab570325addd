import assert from "node:assert/strict";
import type { Cases } from "../support/tab.ts";

export const input: Cases = {
  async "what is typed just after Send is kept"({ server, tab }) {
    const { promise, resolve } = Promise.withResolvers<"pass">();
    server.gate = (request) => (request.method === "POST" ? promise : "pass");
    await tab.write("hello");
    await tab.click("Send");
    await tab.page.keyboard.type("and then\n");
    resolve("pass");
    await tab.shows("article, output", "hello", "Hello there.");
    await tab.shows("#composer:focus", "and then");
  },

  async "a draft stays with its thread, also across a reload"({ tab }) {
    await tab.ask("first");
    await tab.write("old draft");
    await tab.click("New chat");
    await tab.shows("#composer", "");
    await tab.write("new draft");
    await tab.click("first");
    await tab.shows("#composer", "old draft");
    await tab.page.reload();
    await tab.shows("#composer", "old draft");
    await tab.click("New chat");
    await tab.shows("#composer", "new draft");
  },

  async "on a phone the list folds away"({ tab }) {
    await tab.page.setViewport({ width: 375, height: 667 });
    await tab.ask(`say ${"w".repeat(60)}`);
    await tab.hides("nav");
    const widths = await tab.page.$$eval("html, main, .scroller", (all) =>
      all.map((element) => element.scrollWidth),
    );
    assert.deepEqual(widths, [375, 375, 375]);
    await tab.click("Show chats");
    await tab.click("New chat");
    await tab.hides("nav, article");
  },

  async "the keyboard alone is enough, and the focus is kept"({ tab }) {
    const { keyboard } = tab.page;
    await tab.shows("#composer:focus", "");
    await keyboard.type("refund 80\n");
    await tab.reach("Approve");
    await tab.shows("[data-status=done], output, #composer:focus", /Refunded/, "");

    await tab.reach("Rename refund 80");
    await tab.shows("dialog input:focus", "");
    await keyboard.type("Money\n");
    await tab.shows("[aria-label='Rename Money']:focus", "");
    await keyboard.press("Tab");
    await keyboard.press("Enter");
    await tab.shows("dialog :focus", "Cancel");
    await keyboard.press("Escape");
    await tab.shows("[aria-label='Delete Money']:focus", "");
    await keyboard.press("Enter");
    await tab.shows("dialog :focus", "Cancel");
    await keyboard.press("Tab");
    await keyboard.press("Enter");
    await tab.shows("nav li, article, #composer:focus", "");
  },
};
