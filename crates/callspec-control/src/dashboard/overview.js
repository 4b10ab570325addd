// The nodes, and the list of runs.

import { get } from "./api.js";
import { h } from "./dom.js";
import { duration, time } from "./format.js";
import { badge, choice, field, filters, link, period } from "./page.js";
import { spanOf, toneOf } from "./status.js";

const STATUSES = { "": "any", running: "running", succeeded: "succeeded", failed: "failed", timeout: "timeout", cancelled: "cancelled" };

export async function loadOverview(route) {
  const { search, status, before } = route;
  const [{ nodes }, list] = await Promise.all([
    get("ui/v1/overview"),
    get("ui/v1/runs", { search, status, before, ...period.of(route) }),
  ]);
  return { nodes, ...list };
}

export function overview({ nodes, runs, older, now }, route) {
  const isFiltered = Object.keys(route).length > 0;
  return [
    h("h2", null, "Nodes"),
    h("ul", { id: "nodes" }, nodes.map(node)),
    nodes.length === 0 && hint(`No node has joined yet. Start one with CALLSPEC_MESH_URL=${location.origin}`),
    h("h2", null, "Runs"),
    filters(
      field("Function, session, actor or id", "search", { type: "search", size: 32 }),
      choice("Status", "status", STATUSES),
      period.fields(),
    ),
    h("ul", { id: "runs", class: "rows" }, runs.map((each) => run(each, now))),
    runs.length === 0 && hint(whyEmpty(isFiltered, older)),
    h("nav", { class: "tools" },
      route.before && h("a", { class: "button", href: link({ ...route, before: null }) }, "Newest"),
      older && h("a", { class: "button", href: link({ ...route, before: older }) }, "Older"),
    ),
  ];
}

function hint(text) {
  return h("p", { class: "faint hint" }, text);
}

function whyEmpty(isFiltered, older) {
  if (older) return "None of these runs matches. There are older ones.";
  return isFiltered ? "No run matches." : "No run yet. Each call of a node's function starts one.";
}

function node({ id, health_status, replicas, functions }) {
  return h("li", { key: id },
    h("b", null, id),
    badge(replicas > 1 ? `${health_status} × ${replicas}` : health_status, toneOf(health_status)),
    h("ul", { class: "functions" }, functions.map((name) => h("li", null, h("a", { href: link({ search: `${id}.${name}` }) }, name)))),
  );
}

function run(summary, now) {
  const { run_id, target, status, found_execution } = summary;
  const { start, end } = spanOf(summary, now);
  return h("li", { key: run_id },
    h("a", { href: link({ run: run_id, execution: found_execution }) },
      badge(status, toneOf(status)),
      h("bdi", { class: "name" }, target),
      h("small", null, duration(end - start)),
      h("small", null, time(start)),
    ),
  );
}
