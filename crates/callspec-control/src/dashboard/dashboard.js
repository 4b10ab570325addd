const $ = (id) => document.getElementById(id);
const MAX_ROWS = 1000;
const MAX_TEXT = 20000;
const drawn = new Map();
let endedRun = null;

// Children become text nodes, so nothing that a node supplies is ever parsed as HTML.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Left alone if nothing has changed, so that a selection or the focus stays.
function draw(id, data, render) {
  const key = JSON.stringify(data);
  if (drawn.get(id) !== key) $(id).replaceChildren(...render());
  drawn.set(id, key);
}

async function get(path) {
  const reply = await fetch(`api/${path}`, { headers: { "x-api-key": sessionStorage.getItem("api-key") ?? "" } });
  $("login").hidden = reply.status !== 401;
  const body = await reply.json();
  if (!reply.ok) throw new Error(reply.status === 401 ? "Enter the API key." : body.error);
  return body;
}

const duration = (ms) => (ms == null ? "" : ms < 1000 ? `${ms} ms` : `${(ms / 1000).toFixed(1)} s`);
const row = (tag, properties, name, aside) =>
  element(tag, { ...properties, className: `row ${properties.className}` }, element("span", { className: "name" }, name), element("small", {}, aside));

function drawOverview({ nodes, runs }, run) {
  draw("nodes", nodes, () => nodes.map(({ id, health_status, replicas, functions }) =>
    row("li", { className: health_status, title: functions.join(", ") }, id, replicas > 1 ? `${health_status} × ${replicas}` : health_status)));
  draw("runs", [runs, run], () => runs.map(({ run_id, target, status, started_at }) => element("li", {},
    row("a", { className: status, href: `#${run_id}`, title: status, ariaCurrent: run_id === run }, target, new Date(started_at).toLocaleTimeString()))));
}

// Each entry follows its parent. Those whose parent is not in the run start trees of their own.
function inTreeOrder(timeline) {
  const ids = new Set(timeline.map((entry) => entry.execution_id));
  const children = Map.groupBy(timeline, (entry) => (ids.has(entry.parent_execution_id) ? entry.parent_execution_id : null));
  const below = (id, depth) => (children.get(id) ?? []).map((entry) => ({ ...entry, depth })).reverse();
  const ordered = [];
  for (let pending = below(null, 0), entry; ordered.length < MAX_ROWS && (entry = pending.pop()); ) {
    ordered.push(entry);
    pending = pending.concat(below(entry.execution_id, entry.depth + 1));
  }
  return ordered;
}

function drawGraph({ root_workflow_id, workflow_name, workflow_status, total_nodes, timeline }, chosen) {
  const shown = total_nodes > MAX_ROWS ? `the first ${MAX_ROWS} of ` : "";
  $("title").textContent = `${workflow_name}: ${workflow_status}, ${shown}${total_nodes} executions`;
  const endOf = (entry) => (entry.completed_at ? Date.parse(entry.completed_at) : Date.now());
  const start = Date.parse(timeline[0].started_at);
  const span = Math.max(1, timeline.reduce((end, entry) => Math.max(end, endOf(entry)), start) - start);
  draw("graph", [timeline, span, chosen], () => inTreeOrder(timeline).map((entry) => {
    const { execution_id, kind, status, usage, depth, notes } = entry;
    const name = kind === "phase" || kind === "agent" ? `${kind} ${entry.reasoner_id}` : entry.target;
    const tokens = usage?.input_tokens == null ? "" : ` · ${usage.input_tokens + usage.output_tokens} tokens`;
    const properties = { className: status, href: `#${root_workflow_id}/${execution_id}`, ariaCurrent: execution_id === chosen };
    const line = row("a", properties, name + tokens, `${status} ${duration(entry.duration_ms)}`);
    const percent = (ms) => `${(100 * ms) / span}%`;
    const began = Date.parse(entry.started_at);
    const bar = element("span", { className: "bar", style: `margin-left: ${percent(began - start)}; width: ${percent(endOf(entry) - began)}` });
    line.append(element("span", { className: "track" }, bar));
    const indent = `padding-left: ${20 * Math.min(depth, 16)}px`;
    line.firstChild.style = indent;
    const note = ({ message, tags }) => element("p", { className: "note", style: indent }, [message, ...tags.map((tag) => `#${tag}`)].join(" "));
    return element("li", {}, line, ...notes.map(note));
  }));
}

function drawDetails(execution) {
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2)).slice(0, MAX_TEXT);
  const fields = ["execution_id", "target", "status", "status_reason", "started_at", "input", "result", "error", "error_details"];
  draw("details", execution, () => fields.filter((field) => execution[field] != null)
    .flatMap((field) => [element("dt", {}, field.replace("_", " ")), element("dd", {}, text(execution[field]))]));
}

async function refresh() {
  const hash = location.hash;
  const [run, chosen] = hash.slice(1).split("/");
  try {
    drawOverview(await get("ui/v1/overview"), run);
    if (run && endedRun !== hash) {
      const graph = await get(`ui/v1/workflows/${run}/dag?mode=lightweight`);
      const details = chosen ? await get(`v1/executions/${chosen}?include_input=true`) : {};
      if (hash !== location.hash) return;
      drawGraph(graph, chosen);
      drawDetails(details);
      // Reports may trail the end of a run by a moment.
      const isOver = graph.timeline.every((entry) => Date.parse(entry.completed_at) < Date.now() - 10000);
      endedRun = isOver ? hash : null;
    }
    $("problem").textContent = "";
  } catch (error) {
    $("problem").textContent = error.message;
  }
}

$("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("api-key", document.querySelector("input").value.trim());
  refresh();
};
onhashchange = refresh;
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((wake) => setTimeout(wake, 1000));
}
