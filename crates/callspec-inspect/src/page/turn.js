// One turn: what it did, and what its session keeps of it.

import { fetchText, get, orNull } from "./api.js";
import { h } from "./dom.js";
import { duration, time } from "./format.js";
import { showItems } from "./items.js";
import { parseExactly, showJsonText, showValue } from "./json.js";
import { badge, facts, link, redraw } from "./page.js";
import { spanDetails } from "./span.js";
import { describeNeed, OUTCOMES, standingOf, timeOf } from "./status.js";
import { inBrief, readUsage, usageTable } from "./usage.js";
import { waterfall } from "./waterfall.js";

/** For each kind of span: the word before its name, and a remark on it. */
const KINDS = {
  phase: ["phase"],
  call: ["agent"],
  scratch_call: ["agent", "scratch"],
  request: ["request to"],
  summary_request: ["summary by"],
  tool: ["tool"],
  effect: ["tool", "effect"],
};

/** A span's content may be large, so it is loaded again only if the span or its turn has changed. */
let loaded = { version: null, content: null };
/** Why the last export has failed. */
let notExported = { turn: null, why: "" };

export async function loadTurn({ turn, session, span }) {
  const view = await orNull(get("turn", { turn, session }));
  const selected = view?.spans?.[span];
  if (!selected) return view;
  const version = JSON.stringify([turn, selected, view.turn.outcome, view.spans.length]);
  if (loaded.version !== version) {
    const text = await orNull(fetchText("span", { turn, session: view.turn.session, span }));
    loaded = { version, content: text && parseExactly(text) };
  }
  return { ...view, content: loaded.content };
}

export function turnView(view, route) {
  if (!view) {
    return [h("h1", null, "No such turn"), h("p", null, "The store has no turn ", h("bdi", null, route.turn), ". It may have expired, or its session was deleted.")];
  }
  const { turn, spans, spending = [], effects = [], waiting, runs = [] } = view;
  const [tone, meaning] = OUTCOMES[turn.outcome];
  const runLink = (id, index) => [index > 0 && ", ", id === turn.id ? h("b", null, index + 1) : h("a", { href: link({ turn: id, session: turn.session }) }, index + 1)];
  return [
    h("h1", null, h("bdi", null, turn.message || "(no text)"), " ", badge(turn.outcome, tone)),
    facts({
      Session: h("a", { href: link({ session: turn.session }) }, turn.session),
      Owner: turn.owner,
      Started: timeOf(turn),
      Elapsed: turn.elapsed_ms != null && duration(turn.elapsed_ms),
      Runs: runs.length > 1 && runs.map(runLink),
      Id: turn.id,
    }),
    h("p", { id: "fate" }, meaning, view.is_summarised && " Its model is now sent a summary in its place."),
    turn.error && h("p", { class: "bad", dir: "auto" }, turn.error),
    waiting && h("section", { id: "waits" }, h("h2", null, "It waits for"), waiting.map((each) => showValue(describeNeed(each), each.id))),
    spans ? spanWaterfall(view, route) : h("p", { class: "faint hint" }, "This turn was not recorded, so only what it committed is known."),
    effects.length > 0 && h("section", { id: "effects" }, h("h2", null, "Effects"), effects.map(effectView)),
    view.committed && h("section", { id: "committed" }, h("h2", null, "What the session keeps"), showItems(view.committed, turn.id)),
    usageTable("Used by", spending.map(({ agent, model, usage }) => [model ? `${agent}, ${model}` : agent, readUsage(usage)])),
    spans && exportButton(turn),
  ];
}

function spanWaterfall({ turn, spans, content }, route) {
  const rows = spans.map((each) => row(each, turn));
  const selected = rows.find(({ id }) => id === route.span);
  const own = String(content?.id) === route.span ? content : null;
  return waterfall({
    tree: turn.id,
    rows,
    selected: route.span,
    linkTo: (span) => link({ turn: turn.id, session: turn.session, span }),
    details: selected && spanDetails(selected, spans[route.span].span, own, `${turn.id} ${route.span}`),
  });
}

function row({ span, start_ms, end_ms }, turn) {
  const [word, remark] = KINDS[span.kind] ?? [];
  const isMoment = span.kind === "event";
  return {
    id: String(span.id),
    parent: String(span.parent),
    label: [word, span.name || "the model"].filter(Boolean).join(" "),
    ...standingOf(span, turn),
    start: start_ms,
    end: isMoment ? start_ms : (end_ms ?? Math.max(start_ms, turn.elapsed_ms)),
    remarks: [remark, span.is_replayed && "replayed", span.usage && inBrief(readUsage(span.usage))],
  };
}

function effectView({ effect, time: startedAt }) {
  const { kind, name, input, outcome, idempotency_key: key } = effect;
  const standing = outcome.finished == null ? badge(outcome, "bad") : badge("finished", "good");
  return h("div", { key, class: "item" },
    h("b", null, `${kind} ${name} `),
    standing,
    h("small", null, `${time(startedAt)} · key ${key}`),
    showJsonText(input, `${key} input`),
    showValue(outcome.finished, `${key} result`),
  );
}

/** A plain link could not send the key. */
function exportButton({ id, session }) {
  const save = async () => {
    try {
      const file = new Blob([await fetchText("export", { turn: id, session })], { type: "application/json" });
      Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: `turn-${id}.json` }).click();
    } catch (error) {
      notExported = { turn: id, why: error.message };
      redraw();
    }
  };
  return h("div", { class: "tools" },
    h("button", { onclick: save }, "Export for a test"),
    notExported.turn === id && h("p", { class: "bad", role: "alert" }, `It was not exported: ${notExported.why}`),
  );
}
