// What is shown beside the waterfall for the selected span.

import { h } from "./dom.js";
import { count, duration, plural } from "./format.js";
import { showItem, showItems, showResult } from "./items.js";
import { showJsonText, showValue } from "./json.js";
import { badge, facts, redraw } from "./page.js";
import { costOf, readUsage } from "./usage.js";

/** The keys of the folds that are open. A closed one has no content, which may be long. */
const opened = new Set();

/** `content` is absent until it is loaded. */
export function spanDetails(row, span, content, key) {
  const { request, reply, partial_text, tool_call, tool_result, event, answer, message, metadata } = content?.details ?? {};
  const section = (title, shown) => shown && h("section", { key: title }, h("h3", null, title), shown);
  return [
    h("h2", null, h("bdi", null, row.label), " ", badge(row.status, row.tone)),
    facts({ Elapsed: duration(row.end - row.start), Agent: request?.agent, Finish: reply?.finish_reason ?? reply?.finish }),
    span.usage && tokens(readUsage(span.usage)),
    section("Error", showValue(row.error, `${key} error`)),
    section("What came back", reply && [showItem(reply.item, `${key} reply`), showValue(reply.refusal ?? reply.flaw, `${key} flaw`)]),
    section("What came before it broke off", showValue(partial_text, `${key} partial`)),
    section("What the model saw", request && requestView(request, content, key)),
    section("Arguments", tool_call && showJsonText(tool_call.arguments, `${key} arguments`)),
    section("Result, as the model got it", tool_result && showResult(tool_result, `${key} result`)),
    section("Event", showValue(event?.text ?? event, `${key} event`)),
    section("Answer", showValue(answer, `${key} answer`)),
    section("Message", message && showItem(message, `${key} message`)),
    message && fold(`The session before it: ${plural(content.history.length, "item")}`, key, () => showItems(content.history, key)),
    section("Metadata", Object.keys(metadata ?? {}).length > 0 && showValue(metadata, `${key} metadata`)),
  ];
}

function tokens(usage) {
  const share = usage.input > 0 ? Math.round((100 * usage.cached) / usage.input) : 0;
  return facts({
    "Input tokens": count(usage.input),
    "Of them cached": `${count(usage.cached)} (${share}%)`,
    "Output tokens": count(usage.output),
    Cost: costOf(usage),
  });
}

function requestView({ instructions, settings, tools, output }, { history, known_items }, key) {
  const earlier = history.slice(0, known_items);
  const added = history.slice(known_items);
  const tool = ({ name, description, parameters }) =>
    h("div", { class: "item" }, h("b", null, name), showValue(description, `${key} ${name}`), showValue(parameters.json, `${key} ${name} takes`));
  return [
    instructions !== "" && h("div", { class: "item" }, h("b", null, "Instructions"), showValue(instructions, `${key} instructions`)),
    tools.length > 0 && fold(plural(tools.length, "tool"), `${key} tools`, () => tools.map(tool)),
    Object.keys(settings).length > 0 && fold("Settings", `${key} settings`, () => showValue(settings, `${key} settings`)),
    output && fold("The answer's schema", `${key} output`, () => showValue(output.json, `${key} output`)),
    earlier.length > 0 && fold(plural(earlier.length, "earlier item"), `${key} earlier`, () => showItems(earlier, `${key} earlier`)),
    h("p", { class: "faint" }, `${plural(added.length, "item")} new in this request:`),
    showItems(added, `${key} new`, true),
  ];
}

function fold(title, key, content) {
  const toggle = ({ target }) => {
    if (target.open) opened.add(key);
    else opened.delete(key);
    redraw();
  };
  return h("details", { open: opened.has(key), ontoggle: toggle }, h("summary", null, title), opened.has(key) && content());
}
