// Tokens and their cost.

import { h } from "./dom.js";
import { count, dollars } from "./format.js";

const whole = (value) => (Number.isFinite(value) ? value : 0);

/** From the JSON of callspec's `Usage`, or of an entry of a Python node's. An unknown cost is null. */
export function readUsage(json) {
  const input = whole(json.input_tokens ?? json.total_input_tokens);
  const output = whole(json.output_tokens ?? json.total_output_tokens);
  const isPriced = json.priced_tokens === input + output && !json.is_incomplete;
  const cost = isPriced ? whole(json.nanodollars) / 1e9 : (json.cost_usd ?? json.total_cost_usd);
  const cached = whole(json.cached_input_tokens ?? json.cache_read_tokens);
  return { input, cached, output, cost: Number.isFinite(cost) ? cost : null };
}

/** `cost` is that of the priced ones, and `isPartial` says whether there are others too. */
export function sum(usages) {
  const total = (name) => usages.reduce((soFar, usage) => soFar + usage[name], 0);
  const priced = usages.filter((usage) => usage.cost != null);
  return {
    input: total("input"),
    cached: total("cached"),
    output: total("output"),
    cost: priced.length > 0 ? total("cost") : null,
    isPartial: priced.length < usages.length,
  };
}

export function costOf({ cost, isPartial = false }) {
  if (cost == null) return "unknown";
  return isPartial ? `at least ${dollars(cost)}` : dollars(cost);
}

export function inBrief({ input, output }) {
  return `${count(input)} in, ${count(output)} out`;
}

/** A row for each name among `[name, usage]` pairs, and their total. */
export function usageTable(heading, pairs) {
  if (pairs.length === 0) return null;
  const row = (name, members) => {
    const usage = sum(members.map(([, each]) => each));
    const cells = [count(usage.input), count(usage.cached), count(usage.output), costOf(usage)];
    return h("tr", { key: name }, h("th", { scope: "row" }, name), cells.map((cell) => h("td", null, cell)));
  };
  const groups = Array.from(Map.groupBy(pairs, ([name]) => name));
  return h("table", { class: "usage" },
    h("thead", null, h("tr", null, [heading, "Input", "Of it cached", "Output", "Cost"].map((name) => h("th", null, name)))),
    h("tbody", null, groups.map(([name, members]) => row(name, members))),
    h("tfoot", null, row("Total", pairs)),
  );
}
