// The control plane's dashboard, as an operator uses it.

import assert from "node:assert/strict";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { eventually, inBothBrowsers, MARKUP, PHONE } from "./browsers.mjs";
import { built, freePort, Program, scratchFolder, setting } from "./programs.mjs";

const DAY_MS = 86_400_000;
/** A node that is silent for longer is dead. */
const HEARTBEAT_TTL_MS = 15_000;

/** A plane with a database of its own, which can be started again on its address. */
class Plane {
  static async start(cleanup, ...options) {
    const plane = new Plane();
    const folder = cleanup.use(await scratchFolder());
    plane.options = ["--listen", `127.0.0.1:${await freePort()}`, "--database", join(folder.path, "mesh.db"), ...options];
    plane.cleanup = cleanup;
    await plane.restart();
    return plane;
  }

  async restart() {
    this.program = this.cleanup.use(new Program(built("callspec-control"), this.options));
    this.url = await this.program.url();
  }

  async post(path, body, headers = {}) {
    const text = typeof body === "string" ? body : JSON.stringify(body);
    const reply = await fetch(`${this.url}/api/v1/${path}`, { method: "POST", body: text, headers });
    const answer = await reply.text();
    assert.ok(reply.ok, answer);
    return JSON.parse(answer);
  }

  /** Reports executions as a callspec node does. By default each is a root that has just succeeded. */
  report(...executions) {
    const event = ({ id, run = id, parent, name = "sell", ago = 1000, ...rest }) => JSON.stringify({
      execution_id: id, run_id: run, parent_execution_id: parent, agent_node_id: "shop", reasoner_id: name,
      depth: parent ? 1 : 0, status: "succeeded", started_at_us: (Date.now() - ago) * 1000, duration_ms: 40, ...rest,
    });
    return this.post("workflow/executions/events", executions.map(event).join(""));
  }

  register(id, ...functions) {
    return this.post("nodes/register", { id, base_url: "http://127.0.0.1:9", reasoners: functions.map((name) => ({ id: name })) });
  }
}

/** A run of `size` calls in groups of ten, of which the last but one fails. */
function largeRun(run, size) {
  const call = (index) => ({
    id: `${run}-${index}`, run, name: `check_${index}`, ago: 5000 - index / 2 | 0,
    parent: index % 10 === 0 ? run : `${run}-${index - (index % 10)}`,
    ...(index === size - 2 && { status: "failed", error: "out of stock" }),
  });
  return [{ id: run, ago: 6000, duration_ms: 5000 }, ...Array.from({ length: size }, (_, index) => call(index))];
}

inBothBrowsers("dashboard", {
  async "a key is asked for, refused and kept, and an empty plane says what to do"(tab, cleanup) {
    const plane = await Plane.start(cleanup, "--api-key", "a-key");
    await tab.page.goto(plane.url);
    for (const wrong of ["b-key", "ключ"]) {
      await tab.submit("api-key", wrong);
      await tab.shows("#login", "That key is wrong.");
    }
    await tab.submit("api-key", " a-key ");
    await tab.shows(".hint", "No node has joined", "No run yet");
    await tab.page.reload();
    await tab.shows(".hint", "No node has joined");
  },

  async "an old failed run among 3,000 is found by status, date, name and id"(tab, cleanup) {
    const plane = await Plane.start(cleanup);
    await plane.report(...Array.from({ length: 3000 }, (_, index) => ({ id: `r${index}`, name: `job_${index}`, ago: (index + 1) * 60_000 })));
    await plane.report(
      { id: "old", name: "reconcile", status: "failed", ago: 5 * DAY_MS },
      { id: "inner-7", run: "old", parent: "old", name: "fetch", ago: 5 * DAY_MS },
    );
    await plane.register("shop", "sell", "reconcile");
    await tab.page.goto(plane.url);
    await tab.counts("#runs a", 50);
    await tab.shows("#nodes", "shop", "active", "sell", "reconcile");
    await tab.looksRight("overview");
    await tab.click("Older");
    await tab.shows("#runs li:first-child", "shop.job_50 ");

    await tab.page.select("[name=status]", "failed");
    await tab.counts("#runs a", 1);
    await tab.shows("#runs", "shop.reconcile", String(new Date(Date.now() - 5 * DAY_MS).getFullYear()));
    const threeDaysAgo = new Date(Date.now() - 3 * DAY_MS).toISOString().slice(0, 16);
    await tab.page.goto(`${plane.url}/#to=${threeDaysAgo}`);
    await tab.shows("#runs li:first-child", "shop.reconcile");
    await tab.page.goto(`${plane.url}/#`);
    await tab.submit("search", "JOB_2999");
    await tab.shows("#runs li:first-child", "shop.job_2999");
    await tab.submit("search", "inner-7");
    await tab.click("shop.reconcile", "#runs a");
    await tab.shows(".details h2", "shop.fetch");
  },

  async "a hanging run shows its time, keeps the focus and a selection, and is cancelled with a reason"(tab, cleanup) {
    const plane = await Plane.start(cleanup);
    await plane.report({ id: "r", status: "running", ago: 90_000, input_data: { text: "select me" } });
    await tab.page.goto(`${plane.url}/#run=r&execution=r`);
    const elapsed = /Elapsed (1 min [345]\d|[23] min \d+) s/;
    await eventually(async () => assert.match((await tab.texts("main > dl")).join(), elapsed));
    await tab.shows(".details", "select me");
    await tab.page.evaluate(() => getSelection().selectAllChildren(document.querySelector(".details pre")));
    await plane.report({ id: "c1", run: "r", parent: "r", status: "running" });
    await tab.counts(".waterfall li", 2);
    assert.match(await tab.page.evaluate(() => String(getSelection())), /select me/);

    await tab.page.focus(".waterfall li:last-child a");
    await plane.report({ id: "c0", run: "r", parent: "r", ago: 80_000 });
    await tab.counts(".waterfall li", 3);
    assert.match(await tab.page.evaluate(() => document.activeElement.href), /execution=c1/);

    await tab.page.type("[name=reason]", "stuck since noon");
    await setTimeout(1500);
    await tab.click("Cancel the run");
    await tab.shows("h1", "cancelled");
    await tab.shows(".details", "stuck since noon");
    await tab.counts("[name=reason]", 0);
  },

  async "input is shown exactly and whole, and stays text"(tab, cleanup) {
    const plane = await Plane.start(cleanup);
    const input = `{"id":1234567890123456789,"markup":${JSON.stringify(MARKUP)},"text":"${"x".repeat(36_000)}END"}`;
    const fields = JSON.stringify({ execution_id: "r", run_id: "r", agent_node_id: "shop", reasoner_id: MARKUP, status: "failed", error: MARKUP });
    await plane.post("workflow/executions/events", `${fields.slice(0, -1)},"input_data":${input}}`);
    await plane.post("executions/note", { message: MARKUP }, { "x-execution-id": "r" });
    await tab.page.goto(plane.url);
    await tab.click(MARKUP, "#runs a");
    await tab.click(MARKUP, ".waterfall li a");
    await tab.shows(".details", '"id": 1234567890123456789');
    await tab.shows(".note", MARKUP);
    await tab.click("Show all 36,");
    await tab.shows(".details", "xEND");
    await tab.counts("body img, body i", 0);
  },

  async "the one failure in a large run is a click away, with its details beside it"(tab, cleanup) {
    const plane = await Plane.start(cleanup);
    for (const size of [400, 1200, 5000]) {
      await plane.report(...largeRun(`r${size}`, size));
      await tab.page.goto(`${plane.url}/#run=r${size}`);
      await tab.shows("main > dl", `r${size}`);
      await tab.click("Fold all");
      await tab.counts(".waterfall li", 1 + size / 10);
      await tab.click("Unfold all");
      await tab.counts(".waterfall li", Math.min(1 + size, 2000));
      await tab.click("Fold all");
      await tab.click("Go to the failure");
      await tab.shows(".details", `shop.check_${size - 2}`, "out of stock");
      await tab.hasInView(".waterfall [aria-current]");
      await tab.hasInView(".details h2");
    }
    await tab.click("Unfold all");
    await tab.click("Go to the failure");
    await tab.shows(".tools", "Rows 4,001 to 5,001 of 5,001");
    await tab.hasInView(".waterfall [aria-current]");
    await tab.looksRight("large-run");
  },

  async "a frozen or killed plane is warned of, and a dead node stays dead"(tab, cleanup) {
    const plane = await Plane.start(cleanup);
    await plane.register("shop", "sell");
    const dead = setTimeout(HEARTBEAT_TTL_MS + 100);
    await tab.page.goto(plane.url);
    await tab.shows("#nodes", "shop");
    plane.program.child.kill("SIGSTOP");
    await tab.shows("#problem", "does not answer", "What you see is from");
    await tab.looksRight("frozen");
    await plane.program[Symbol.asyncDispose]();
    await tab.shows("#problem", "cannot be reached");

    await dead;
    await plane.restart();
    await tab.counts("main.stale", 0);
    assert.deepEqual(await tab.texts("#nodes .badge"), ["inactive"]);
  },

  async "an unknown run is said to be so, two roots are one run, and a late call appears"(tab, cleanup) {
    const plane = await Plane.start(cleanup);
    await plane.report({ id: "a", run: "r", ago: 60_000 }, { id: "b", run: "r", status: "failed", ago: 50_000 });
    await tab.page.goto(plane.url);
    await tab.shows("#runs", "failed");
    await tab.counts("#runs a", 1);
    await tab.click("shop.sell", "#runs a");
    await tab.shows("h1", "failed");
    await plane.report({ id: "c", run: "r", parent: "a", name: "late" });
    await tab.shows(".waterfall", "shop.late");

    await tab.page.goto(`${plane.url}/#run=other`);
    await tab.shows("h1", "No such run");
    await tab.counts(".waterfall", 0);
  },

  async "a Python node's usage is split and totalled with a Rust node's"(tab, cleanup) {
    const plane = await Plane.start(cleanup);
    const home = cleanup.use(await scratchFolder());
    const node = [setting("CALLSPEC_PYTHON_NODE"), await freePort(), plane.url];
    cleanup.use(new Program(setting("CALLSPEC_PYTHON"), node, { HOME: home.path })).child.stdout.resume();
    const { run_id: run, execution_id: parent, result } = await eventually(() => plane.post("execute/python.think", { input: {} }));
    assert.deepEqual(result, { thought: "done" });
    const usage = { input_tokens: 100, output_tokens: 10, cached_input_tokens: 40, nanodollars: 2e7, priced_tokens: 110 };
    await plane.report({ id: "rust", run, parent, kind: "agent", name: "Rater", usage, ago: 0 });

    await tab.page.goto(`${plane.url}/#run=${run}`);
    await tab.shows(".usage", "python.think, small 1,000 0 200 $0.01", "python.think, large 3,000 500 400 $0.25", "agent Rater 100 40 10 $0.02");
    await tab.shows(".usage tfoot", "Total 4,100 540 610 $0.28");
    await tab.looksRight("usage");
  },

  async "on a phone names are whole, and details come up beside their row"(tab, cleanup) {
    const plane = await Plane.start(cleanup);
    await plane.register("shop", "sell");
    await plane.report(...largeRun("r", 60), { id: "deep", run: "r", parent: "r-1", name: "reconcile_all_open_invoices" });
    await tab.page.setViewport(PHONE);
    await tab.page.goto(plane.url);
    await tab.counts("#runs a", 1);
    await tab.looksRight("phone-overview");
    await tab.click("shop.sell", "#runs a");
    await tab.click("Go to the failure");
    await tab.hasInView(".details h2");
    await tab.hasInView(".waterfall [aria-current]");
    const isCut = (names) => names.some((name) => name.scrollWidth > name.clientWidth || name.clientWidth < 150);
    assert.equal(await tab.page.$$eval(".waterfall .name", isCut), false);
    await tab.looksRight("phone-run");
  },
});
