// One run: its executions, what they used, and cancelling it.

import { fetchText, get, orNull, post } from "./api.js";
import { h } from "./dom.js";
import { count, duration, plural, time } from "./format.js";
import { parseExactly, showValue } from "./json.js";
import { badge, facts, link, refresh } from "./page.js";
import { spanOf, toneOf } from "./status.js";
import { inBrief, readUsage, sum, usageTable } from "./usage.js";
import { waterfall } from "./waterfall.js";

/** Why the last attempt to cancel a run has failed. */
let notCancelled = { run: null, why: "" };

export async function loadRun({ run, execution }) {
  const details = execution && fetchText(`v1/executions/${encodeURIComponent(execution)}`, { include_input: true });
  const [graph, text] = await Promise.all([
    orNull(get(`ui/v1/workflows/${encodeURIComponent(run)}/dag`, { mode: "lightweight" })),
    orNull(details),
  ]);
  return { graph, execution: text && parseExactly(text) };
}

export function runView({ graph, execution }, { run, execution: selected }) {
  if (!graph) {
    return [h("h1", null, "No such run"), h("p", null, "The plane has no run ", h("bdi", null, run), ". It may have been forgotten.")];
  }
  const { timeline, now, workflow_status: status } = graph;
  const rows = timeline.map((entry) => row(entry, now));
  const start = rows[0].start;
  const end = rows.reduce((latest, each) => Math.max(latest, each.end), start);
  const entry = timeline.find((each) => each.execution_id === selected);
  const loaded = execution?.execution_id === selected ? execution : {};
  return [
    h("h1", null, h("bdi", null, graph.workflow_name), " ", badge(status, toneOf(status))),
    facts({
      Run: run,
      Started: time(start),
      Elapsed: duration(end - start),
      Executions: count(timeline.length),
      Session: graph.session_id,
      Actor: graph.actor_id,
    }),
    timeline.some((each) => !each.completed_at) && cancelForm(run),
    usageTable("Used by", timeline.flatMap(usagesOf)),
    waterfall({
      tree: run,
      rows,
      selected,
      linkTo: (id) => link({ run, execution: id }),
      details: entry && details(entry, loaded, now),
    }),
  ];
}

function labelOf({ kind, reasoner_id, target }) {
  return kind === "phase" || kind === "agent" ? `${kind} ${reasoner_id}` : target;
}

/** `[name, usage]` pairs. A Python node lists each of its requests, with its model. */
function usagesOf(entry) {
  const { usage } = entry;
  if (usage == null) return [];
  const listed = Array.isArray(usage.entries) ? usage.entries.filter(Boolean) : [];
  const name = ({ model }) => (model ? `${labelOf(entry)}, ${model}` : labelOf(entry));
  return (listed.length > 0 ? listed : [usage]).map((each) => [name(each), readUsage(each)]);
}

function row(entry, now) {
  const usages = usagesOf(entry).map(([, usage]) => usage);
  return {
    id: entry.execution_id,
    parent: entry.parent_execution_id,
    label: labelOf(entry),
    status: entry.status,
    tone: toneOf(entry.status),
    ...spanOf(entry, now),
    remarks: [usages.length > 0 && inBrief(sum(usages)), entry.notes.length > 0 && plural(entry.notes.length, "note")],
  };
}

function details(entry, { input, result, error, error_details }, now) {
  const { start, end } = spanOf(entry, now);
  const note = ({ message, tags }) => h("p", { class: "note", dir: "auto" }, [message, ...tags.map((tag) => `#${tag}`)].join(" "));
  const section = ([title, value]) => value != null && h("section", { key: title },
    h("h3", null, title),
    showValue(value, `${entry.execution_id} ${title}`),
  );
  return [
    h("h2", null, h("bdi", null, labelOf(entry)), " ", badge(entry.status, toneOf(entry.status))),
    facts({ Execution: entry.execution_id, Started: time(start), Elapsed: duration(end - start), Reason: entry.status_reason }),
    entry.notes.map(note),
    usageTable("Used by", usagesOf(entry)),
    Object.entries({ Error: error, "Details of the error": error_details, Input: input, Result: result }).map(section),
  ];
}

function cancelForm(run) {
  const cancel = async (event) => {
    event.preventDefault();
    const reason = event.target.elements.reason.value.trim() || null;
    try {
      await post(`v1/workflows/${encodeURIComponent(run)}/cancel-tree`, { reason });
    } catch (error) {
      notCancelled = { run, why: error.message };
    }
    refresh();
  };
  return h("form", { class: "filters", onsubmit: cancel },
    h("label", null, "Reason", h("input", { name: "reason" })),
    h("button", null, "Cancel the run"),
    notCancelled.run === run && h("p", { class: "bad", role: "alert" }, `It was not cancelled: ${notCancelled.why}`),
  );
}
