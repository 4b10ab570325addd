// Cost over time, as stacked bars.

import { h } from "./dom.js";
import { count, dollars, duration, time } from "./format.js";
import { redraw } from "./page.js";

/** Told apart with any colour vision. The last is for all the smaller names together. */
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8a8f98"];
const MEASURES = { dollars: { label: "Cost", show: dollars }, tokens: { label: "Tokens", show: count } };
/** A few bars must not fill the width. */
const LEAST_BARS = 24;

/** With no measure chosen, it is dollars if anything has a price. */
const chosen = { split: "by_model", measure: null };

export function chart(data) {
  if (data.bars === 0) return null;
  const amounts = Object.values(data.by_model).flatMap(Object.values);
  const measure = chosen.measure ?? (total(amounts, "dollars") > 0 ? "dollars" : "tokens");
  const { label, show } = MEASURES[measure];
  const series = largest(data[chosen.split], measure);
  const unpriced = total(amounts, "unpriced_tokens");

  const heights = Array.from({ length: data.bars }, () => 0);
  const pieces = series.flatMap(({ name, colour, points }) =>
    points.map(([bar, amount]) => {
      heights[bar] += amount[measure];
      return { name, colour, bar, value: amount[measure], top: heights[bar] };
    }),
  );
  const highest = Math.max(...heights);
  const scale = (value) => (highest > 0 ? (100 * value) / highest : 0);
  const piece = ({ name, colour, bar, value, top }) =>
    h("rect", { x: bar + 0.1, width: 0.8, y: 100 - scale(top), height: scale(value), style: { "--colour": colour } },
      h("title", null, `${name}: ${show(value)} from ${time(data.start + bar * data.step)}`),
    );
  const width = Math.max(data.bars, LEAST_BARS);

  return h("section", { class: "chart" },
    h("div", { class: "tools" },
      toggle("By model", "split", "by_model", chosen.split),
      toggle("By agent", "split", "by_agent", chosen.split),
      Object.entries(MEASURES).map(([name, each]) => toggle(each.label, "measure", name, measure)),
      h("small", null, `The highest bar is ${show(highest)} in ${stepName(data.step)}.`),
    ),
    h("svg", { viewBox: `0 0 ${width} 100`, preserveAspectRatio: "none", role: "img", "aria-label": `${label} over time` }, pieces.map(piece)),
    h("small", { class: "axis" }, h("span", null, time(data.start)), h("span", null, time(data.start + width * data.step))),
    h("ul", { class: "legend" }, series.map(({ name, colour, sum }) => h("li", { style: { "--colour": colour } }, `${name} ${show(sum)}`))),
    measure === "dollars" && unpriced > 0 && h("small", null, `${count(unpriced)} tokens have no known price, and are left out.`),
  );
}

function total(amounts, measure) {
  return amounts.reduce((sum, amount) => sum + amount[measure], 0);
}

/** The names that have any of `measure`, each with its colour, its sum and its `[bar, amount]` points. */
function largest(byName, measure) {
  const describe = (name, points) => ({ name, points, sum: total(points.map(([, amount]) => amount), measure) });
  const all = Object.entries(byName)
    .map(([name, bars]) => describe(name, Object.entries(bars).map(([bar, amount]) => [Number(bar), amount])))
    .filter(({ sum }) => sum > 0)
    .toSorted((a, b) => b.sum - a.sum);
  if (all.length > COLOURS.length) {
    const others = all.splice(COLOURS.length - 1);
    all.push(describe(`${others.length} others`, others.flatMap(({ points }) => points)));
  }
  return all.map((each, index) => ({ ...each, colour: COLOURS[index] }));
}

function toggle(label, setting, value, current) {
  const choose = () => {
    chosen[setting] = value;
    redraw();
  };
  return h("button", { "aria-pressed": String(value === current), onclick: choose }, label);
}

function stepName(ms) {
  const DAY = 86_400_000;
  if (ms >= DAY) return ms === DAY ? "a day" : `${ms / DAY} days`;
  return duration(ms).replace(/ 0 \w+$/, "");
}
