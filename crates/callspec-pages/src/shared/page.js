// The frame of a page: its address, its key, and keeping what it shows up to date.

import { apiKey, Refusal } from "./api.js";
import { h, render } from "./dom.js";
import { time } from "./format.js";

const PAUSE_MS = 1000;
/** A server that is silent for longer may be frozen. */
const PATIENCE_MS = 4000;
/** However large a view is, loading it takes no more than a part of the time. */
const PAUSE_PER_LOAD = 4;

let page;
/** What was last loaded, and for which address. */
let shown = { subject: null, data: null, at: null };
let problem = null;
let needsKey = false;
let loads = 0;
let timer;

/** What the address says to show. */
export function route() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** The address with these parameters. */
export function link(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  return `#${new URLSearchParams(given)}`;
}

/**
 * Runs a page. `load(route)` gets the data that `view(data, route)` describes. Data is shown only
 * while the address has the `subject(route)` that it was loaded for.
 */
export function start(description) {
  page = description;
  addEventListener("hashchange", () => {
    redraw();
    refresh();
  });
  document.addEventListener("visibilitychange", refresh);
  redraw();
  refresh();
}

/** Loads now. A load that is still under way no longer counts. */
export async function refresh() {
  clearTimeout(timer);
  const load = ++loads;
  const wanted = route();
  const began = Date.now();
  timer = setTimeout(() => {
    problem = `${page.server} does not answer.`;
    redraw();
  }, PATIENCE_MS);

  const [outcome] = await Promise.allSettled([page.load(wanted)]);
  if (load !== loads) return;
  clearTimeout(timer);
  const error = outcome.status === "rejected" ? outcome.reason : null;
  needsKey = error?.status === 401;
  problem = error && !needsKey ? describe(error) : null;
  if (outcome.status === "fulfilled") {
    shown = { subject: page.subject(wanted), data: outcome.value, at: Date.now() };
  }
  if (!needsKey && !document.hidden) {
    const took = error ? 0 : Math.min(Date.now() - began, PATIENCE_MS);
    timer = setTimeout(refresh, Math.max(PAUSE_MS, took * PAUSE_PER_LOAD));
  }
  redraw();
}

function describe(error) {
  return error instanceof Refusal ? `${page.server} says: ${error.message}.` : `${page.server} cannot be reached.`;
}

export function redraw() {
  const wanted = route();
  const subject = page.subject(wanted);
  const isLoaded = shown.subject === subject;
  const age = isLoaded && ` What you see is from ${time(shown.at)}.`;
  const content = isLoaded ? page.view(shown.data, wanted) : !problem && h("p", { class: "faint" }, "Loading…");
  render(
    document.body,
    h("header", null, h("a", { href: "#" }, h("b", null, "callspec"), ` ${page.title}`)),
    h("p", { id: "problem", role: "alert" }, problem && [problem, age]),
    h("main", { key: subject, class: problem && "stale" }, needsKey ? keyForm() : content),
  );
  document.dispatchEvent(new Event("drawn"));
}

function keyForm() {
  const submit = (event) => {
    event.preventDefault();
    apiKey.set(event.target.elements.namedItem("api-key").value);
    refresh();
  };
  return h("form", { id: "login", class: "filters", onsubmit: submit },
    h("label", null, "API key", h("input", { name: "api-key", type: "password", required: true })),
    h("button", null, "Open"),
    apiKey.get() !== "" && h("p", { class: "bad", role: "alert" }, "That key is wrong."),
  );
}

/** A form whose `fields` are parameters of the address. Searching starts again from the first page. */
export function filters(...fields) {
  const submit = (event) => {
    event.preventDefault();
    location.hash = link(Object.fromEntries(new FormData(event.currentTarget)));
  };
  const submitChoice = (event) => event.target instanceof HTMLSelectElement && submit(event);
  return h("form", { class: "filters", role: "search", onsubmit: submit, onchange: submitChoice },
    fields,
    h("button", null, "Search"),
  );
}

export function field(label, name, attributes = {}) {
  return h("label", null, label, h("input", { name, value: route()[name] ?? "", ...attributes }));
}

/** `options` has each one's label by its value. */
export function choice(label, name, options) {
  const chosen = route()[name] ?? "";
  const option = ([value, text]) => h("option", { key: `${value} ${value === chosen}`, value, selected: value === chosen }, text);
  return h("label", null, label, h("select", { name }, Object.entries(options).map(option)));
}

/** The fields `from` and `to`, and what they say in milliseconds. */
export const period = {
  fields: () => [field("From", "from", { type: "datetime-local" }), field("To", "to", { type: "datetime-local" })],
  // The last minute counts whole.
  of: ({ from, to }) => ({ from: Date.parse(from) || null, to: Date.parse(to) + 60_000 || null }),
};

/** Terms and what they are, without those that are absent. */
export function facts(described) {
  const present = Object.entries(described).filter(([, value]) => value != null && value !== false && value !== "");
  return h("dl", null, present.map(([term, value]) => h("div", { key: term }, h("dt", null, term), h("dd", null, value))));
}

/** A word for how something stands. `tone` is good, bad, busy or plain. */
export function badge(word, tone) {
  return h("span", { class: `badge ${tone}` }, word);
}
