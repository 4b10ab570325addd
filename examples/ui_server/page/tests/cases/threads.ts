import assert from "node:assert/strict";
import type { Cases } from "../support/tab.ts";

const WHOLE_COUNT = new RegExp(
  `^${Array.from({ length: 40 }, (_, index) => index + 1).join("\\D+")}\\D*$`,
);

export const threads: Cases = {
  async "a thread can be renamed, and a double click deletes nothing unasked"({ tab }) {
    await tab.ask("first");
    await tab.click("New chat");
    await tab.ask("second");
    await tab.shows("nav li", "second", "first");
    await tab.click("Rename first");
    await tab.shows("dialog input:focus", "");
    await tab.page.keyboard.type("Plans\n");
    await tab.shows("nav li", "second", "Plans");

    await tab.click("Delete second", 2);
    await tab.click("Cancel");
    await tab.hides("dialog");
    await tab.page.reload();
    await tab.shows("nav li", "second", "Plans");
    await tab.click("Delete second", 2);
    await tab.click("Delete", 2);
    await tab.shows("nav li", "Plans");
    await tab.hides("article");
  },

  async "Retry and Edit warn before later turns go"({ server, tab }) {
    await tab.ask("one");
    await tab.ask("two");
    await tab.click("Retry", 2);
    await tab.shows("dialog p", /later messages/);
    await tab.click("Cancel");
    await tab.hides("dialog");
    await tab.shows(".user", "one", "two");
    await tab.click("Retry");
    await tab.click("Remove and retry");
    await tab.shows("article", "one", /one/);
    await tab.hides("output");

    await server.sendElsewhere(await tab.threadId(), "unseen");
    await tab.click("Edit");
    await tab.shows("dialog p", /later messages/);
    await tab.page.$eval("dialog textarea", (box) => box.select());
    await tab.page.keyboard.type("three");
    await tab.click("Save and send");
    await tab.shows("article", "three", /three/);
  },

  async "an answer outlasts a double click on Send, another thread and a reload"({ tab }) {
    await tab.ask("hello");
    await tab.click("New chat");
    await tab.write("count");
    await tab.click("Send", 2);
    await tab.shows(".markdown", /^1\D+2/);
    await tab.shows("nav li", "count", "hello");
    await tab.click("hello");
    await tab.shows("article", "hello", "Hello there.");
    await tab.click("count");
    await tab.shows(".markdown", /^1\D+2/);
    await tab.page.reload();
    await tab.shows(".user, [data-status=done]", "count", WHOLE_COUNT);
  },

  async "a message that is still on its way arrives after a switch"({ server, tab }) {
    await tab.ask("first");
    await tab.click("New chat");
    const { promise, resolve } = Promise.withResolvers<"pass">();
    server.gate = (request) => (request.method === "POST" ? promise : "pass");
    await tab.send("hello");
    await tab.click("first");
    await tab.shows(".user", "first");
    resolve("pass");
    await tab.click("hello");
    await tab.shows("article", "hello", "Hello there.");
  },

  async "a second tab catches up"({ server, tab, openTab }) {
    await tab.ask("first");
    const id = await tab.threadId();
    const other = await openTab(`${server.url}?thread=${id}`);
    await other.shows(".user", "first");
    await other.send("hang");
    await tab.shows(".user, output", "first", "hang", "Working…");
    await other.click("Stop");
    await tab.shows("[data-status=stopped]", "Stopped");

    await server.sendElsewhere(id, "from a phone");
    await tab.page.bringToFront();
    await tab.page.evaluate(() => window.dispatchEvent(new Event("focus")));
    await tab.shows(".user", "first", "hang", "from a phone");
    await tab.click("Delete first");
    await tab.click("Delete");
    await other.hides("nav li, article");
  },

  async "earlier messages and older threads can be loaded"({ server, tab }) {
    const hasMore = async (path: string) => (await (await fetch(server.url + path)).json()).hasMore;
    const turns: string[] = [];
    const titles = ["turn 0"];
    while (!(await hasMore("api/chat/a/messages"))) {
      assert.ok(turns.length < 200);
      const text = `turn ${turns.length}`;
      await server.sendElsewhere("a", text);
      turns.push(text);
    }
    while (!(await hasMore("api/chat"))) {
      assert.ok(titles.length < 200);
      const title = `b${String(titles.length).padStart(3, "0")}`;
      await server.sendElsewhere(title, title);
      titles.unshift(title);
    }

    await tab.page.goto(`${server.url}?thread=a`);
    await tab.click("Show older chats");
    await tab.shows("nav li", ...titles);
    await tab.click("Show earlier messages");
    await tab.shows(".user", ...turns);
    await tab.ask("one more");
    await tab.shows(".user", ...turns, "one more");
  },
};
