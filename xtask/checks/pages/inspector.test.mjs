// The inspector, on the turns that the harness's `sample-turns` records.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { after } from "node:test";
import { eventually, inBothBrowsers, MARKUP, PHONE } from "./browsers.mjs";
import { built, Program, scratchFolder, setting } from "./programs.mjs";

const shared = new AsyncDisposableStack();
after(() => shared.disposeAsync());
const database = join(shared.use(await scratchFolder()).path, "turns.db");
execFileSync(built("harness"), ["sample-turns", database]);

function inspect(cleanup, path, ...options) {
  return cleanup.use(new Program(built("callspec-inspect"), [path, "--listen", "127.0.0.1:0", ...options])).url();
}

/** Opens the newest turn of a session that has `message` in its own. */
async function openTurn(tab, cleanup, session, message) {
  await tab.page.goto(`${await inspect(cleanup, database)}/#session=${session}`);
  await tab.click(message, "#turns a");
  await tab.shows("h1", message);
}

inBothBrowsers("inspector", {
  async "turns are found behind a key by owner, outcome and cost, with their cost over time"(tab, cleanup) {
    await tab.page.goto(await inspect(cleanup, database, "--key", "a-key"));
    await tab.submit("api-key", "a-key");
    await tab.shows("#total", "69 turns");
    await tab.shows(".legend", "house-small $4.96", "house-large $");
    await tab.click("waiting for a person");
    await tab.shows("#waiting", "Approval of refund");
    await tab.looksRight("list");
    await tab.click("By agent");
    await tab.shows(".legend", "Scout $4.96", "Writer $");
    await tab.click("Next");
    await tab.counts("#turns a", 19);

    await tab.submit("owner", "ANA");
    await tab.shows("#total", "4 turns");
    await tab.page.select("[name=outcome]", "failed");
    await tab.counts("#turns a", 1);
    await tab.shows("#turns", "Pay, then fail");
    await tab.click("callspec");
    await tab.shows("#total", "69 turns");
    await tab.submit("min_cost", "1");
    await tab.counts("#turns a", 1);
    await tab.shows("#turns", "A large one");
  },

  async "a request shows what the model saw, what was new and cached, and what came back"(tab, cleanup) {
    await openTurn(tab, cleanup, "parcel", "Where is my parcel?");
    await tab.shows(".waterfall", "phase Research", "agent Scout scratch", "tool track", "phase Answer");
    await tab.counts("#committed .item", 2);
    await tab.click("request to house-small", ".waterfall li:nth-child(6) a");
    await tab.shows(".details", "750 (75%)", "You are the Scout.", "3 earlier items", "2 items new", "About Where is my parcel?");
    await tab.shows(".details .new", "calls track", "depot depot");
    await tab.looksRight("request");
    await tab.click("3 earlier items");
    await tab.shows(".details", "About Hello");
    await tab.click("Show all 36,007 characters");
    await tab.shows(".details", "the end");

    await tab.page.evaluate(() => {
      URL.createObjectURL = (file) => {
        file.text().then((text) => (document.documentElement.dataset.exported = JSON.parse(text).session));
        return "javascript:void 0";
      };
      HTMLAnchorElement.prototype.click = () => {};
    });
    await tab.click("Export for a test");
    await tab.counts("html[data-exported=parcel]", 1);
  },

  async "what was rolled back, waits, is summarised or was not recorded is said to be"(tab, cleanup) {
    await openTurn(tab, cleanup, "failing", "Pay, then fail");
    await tab.shows("#fate", "rolled back");
    await tab.shows("#effects", "tool refund", "finished", "1234567890123456789");
    await tab.counts("#committed", 0);
    await tab.click("Go to the failure");
    await tab.shows(".details", "request to house-large", "overloaded");
    await tab.looksRight("failed");

    await openTurn(tab, cleanup, "waiting", "Refund order 7");
    await tab.shows("#waits", "Approval of refund");
    await openTurn(tab, cleanup, "long", "long long");
    await tab.shows("#fate", "a summary in its place");
    await openTurn(tab, cleanup, "long", "Go on");
    await tab.click("summarised");
    await tab.shows(".details", "They wrote at length.");
    await openTurn(tab, cleanup, "plain", "Not on record");
    await tab.shows("main", "was not recorded", "About Not on record");
    await tab.page.evaluate(() => (location.hash = "turn=unknown"));
    await tab.shows("h1", "No such turn");
  },

  async "a turn of 1,200 spans leads to its one failure, also on a phone"(tab, cleanup) {
    await tab.page.setViewport(PHONE);
    await tab.page.goto(await inspect(cleanup, database));
    await tab.counts("#turns a", 50);
    await tab.looksRight("phone-list");
    await openTurn(tab, cleanup, "large", "A large one");
    await tab.counts(".waterfall li", 1204);
    await tab.click("Go to the failure");
    await tab.shows(".details", "overloaded", "part 555");
    await tab.hasInView(".waterfall [aria-current]");
    await tab.hasInView(".details h2");
    await tab.looksRight("phone-turn");
  },

  async "users' text stays text"(tab, cleanup) {
    await openTurn(tab, cleanup, "parcel", MARKUP);
    await tab.click("request to");
    await tab.shows(".details", `About ${MARKUP}`);
    await tab.counts("body img, body i", 0);
  },

  async "a turn is followed while it runs, and the chat page links to it"(tab, cleanup) {
    const live = join(cleanup.use(await scratchFolder()).path, "chat.db");
    const options = ["--scenario", "--record", "--port", 0, "--db", live, "--page", setting("CALLSPEC_CHAT_PAGE")];
    const chat = await cleanup.use(new Program(built("examples/ui_server"), options)).url();
    const post = (path, body) => fetch(`${chat}/api/chat${path}`, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });
    const answering = await post("", { id: "t", messages: [{ id: "m", role: "user", parts: [{ type: "text", text: "hang" }] }] });

    await tab.page.goto(await inspect(cleanup, live));
    await tab.click("hang", "#turns a");
    await tab.shows(".waterfall", "request to the model running");
    assert.ok((await post("/t/stop", {})).ok);
    await answering.text();
    await tab.shows("h1", "stopped");
    await tab.shows("#committed", "hang");

    await tab.page.goto(`${chat}/?thread=t`);
    await tab.page.goto(await eventually(() => tab.page.$eval("a.inspect", (link) => link.href)));
    await tab.shows("h1", "hang", "stopped");
  },
});
