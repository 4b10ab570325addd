// Showing any value exactly, however long it is.

import { h } from "./dom.js";
import { count } from "./format.js";
import { redraw } from "./page.js";

const CHARACTERS_AT_FIRST = 3000;
/** The keys of the values that are shown whole. */
const unfolded = new Set();

/** As `JSON.parse`, but a number that JavaScript would change keeps its digits. It is only for showing. */
export function parseExactly(text) {
  return JSON.parse(text, (_, value, context = { source: "" }) => {
    const wouldChange = typeof value === "number" && context.source && context.source !== String(value);
    return wouldChange ? JSON["rawJSON"](context.source) : value;
  });
}

/** A text as it is, and anything else as JSON. `key` names it on the page. */
export function showValue(value, key) {
  if (value == null) return null;
  const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
  const isCut = text.length > CHARACTERS_AT_FIRST && !unfolded.has(key);
  const unfold = () => {
    unfolded.add(key);
    redraw();
  };
  return h("div", { class: "value" },
    h("pre", { dir: "auto" }, isCut ? `${text.slice(0, CHARACTERS_AT_FIRST).toWellFormed()}…` : text),
    isCut && h("button", { onclick: unfold }, `Show all ${count(text.length)} characters`),
  );
}

/** For a text that is meant to be JSON, such as the arguments that a model wrote. */
export function showJsonText(text, key) {
  try {
    return showValue(parseExactly(text), key) ?? showValue(text, key);
  } catch {
    return showValue(text, key);
  }
}
