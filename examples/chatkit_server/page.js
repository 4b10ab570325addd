const $ = (id) => document.getElementById(id);
const composer = /** @type {HTMLFormElement} */ ($("composer"));
const messageBox = composer.querySelector("textarea");
const clientTools = { get_time_zone: () => Intl.DateTimeFormat().resolvedOptions().timeZone };
const items = new Map();
let threadId = null;
let running = null;

// Children become text nodes, so nothing that a model writes is ever parsed as HTML.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}
const text = (content) => content && element("p", { className: "text", dir: "auto" }, content);
const source = ({ source: { title, url } }) =>
  element("p", { dir: "auto" }, url ? element("a", { href: url, rel: "noreferrer", target: "_blank" }, title) : title);
const quietButton = (label, onclick, ariaLabel) => element("button", { className: "quiet", onclick, ariaLabel }, label);

async function post(type, params, signal) {
  const headers = { "content-type": "application/json" };
  const reply = await fetch("chatkit", { method: "POST", headers, body: JSON.stringify({ type, params }), signal });
  if (!reply.ok) throw new Error((await reply.json()).error);
  return reply;
}

async function* everyRow(type, params) {
  for (let page = { has_more: true }; page.has_more; ) {
    page = await (await post(type, { ...params, limit: 200, after: page.after })).json();
    yield* page.data;
  }
}

const views = {
  user_message: (item) => [text(item.content.map((part) => part.text).join("")), quietButton("Retry", () => retry(item.id))],
  assistant_message: ({ content: [part] }) => [text(part.text), ...part.annotations.map(source)],
  client_tool_call: (item) => [`Ran ${item.name} in the browser`],
  task: ({ task }) => [element("strong", {}, task.title), text(task.content)],
  workflow: ({ workflow }, old) => {
    const tasks = workflow.tasks.map((task) =>
      element("div", { className: `task ${task.status_indicator}` }, task.title, text(task.content)));
    const open = old?.dataset.open ? old.dataset.open === "true" : workflow.expanded;
    const onclick = ({ target }) => (target.closest(".workflow").dataset.open = !target.parentNode.open);
    return [element("details", { open }, element("summary", { onclick }, workflow.summary?.title ?? "Steps"), ...tasks)];
  },
  structured_input: (item) => {
    const fields = item.inputs.flatMap(({ id: name, question, options, multiple, answer }) => {
      const choice = ({ value }) => {
        const properties = { type: multiple ? "checkbox" : "radio", name, value, checked: answer?.values.includes(value) };
        return element("label", {}, element("input", properties), ` ${value}`);
      };
      return [text(question), ...(options?.map(choice) ?? [element("input", { name, ariaLabel: question, value: answer?.values[0] ?? "" })])];
    });
    const onsubmit = (event) => {
      event.preventDefault();
      const form = new FormData(event.target);
      const answers = Object.fromEntries(item.inputs.map(({ id }) => [id, { values: form.getAll(id) }]));
      run("threads.add_structured_input", { thread_id: threadId, item_id: item.id, input: { answers } });
    };
    const disabled = item.status !== "pending";
    const submit = !disabled && element("button", { className: "primary" }, "Submit");
    return [element("form", { onsubmit }, element("fieldset", { disabled }, ...fields, submit))];
  },
};

function show(item) {
  const list = $("items");
  const follows = list.scrollHeight - list.scrollTop - list.clientHeight < 80;
  items.set(item.id, item);
  const node = $(item.id) ?? list.appendChild(element("div", { id: item.id, className: item.type }));
  node.replaceChildren(...(views[item.type]?.(item, node) ?? []).filter(Boolean));
  if (follows || item.type === "user_message") list.scrollTop = list.scrollHeight;
}

function remove(id) {
  items.delete(id);
  $(id)?.remove();
}

function apply({ type, thread, item, item_id, update, text, message }) {
  if (type === "thread.created") {
    history.replaceState(null, "", `#${(threadId = thread.id)}`);
    listThreads();
  } else if (type === "thread.item.updated") {
    const draft = items.get(item_id);
    if (update.task) draft.workflow.tasks[update.task_index] = update.task;
    else draft.content[0].text += update.delta ?? "";
    show(draft);
  } else if (type === "thread.item.removed") remove(item_id);
  else if (item) show(item);
  else if (type === "error") $("status").textContent = "That did not work. You can retry your message.";
  else $("status").textContent = text ?? message ?? "";
}

async function run(type, params, accepted = () => {}) {
  if (running) return;
  running = new AbortController();
  [$("send").hidden, $("stop").hidden, $("status").textContent] = [true, false, ""];
  try {
    const reader = (await post(type, params, running.signal)).body.pipeThrough(new TextDecoderStream()).getReader();
    accepted();
    for (let rest = "", read; !(read = await reader.read()).done; ) {
      const frames = (rest + read.value).split("\n\n");
      rest = frames.pop();
      frames.filter((frame) => frame.startsWith("data: ")).forEach((frame) => apply(JSON.parse(frame.slice(6))));
    }
  } catch (error) {
    if (error.name !== "AbortError") $("status").textContent = error.message;
    document.querySelectorAll(".loading").forEach((task) => task.classList.remove("loading"));
  }
  running = null;
  [$("send").hidden, $("stop").hidden] = [false, true];
  await answerClientTool(threadId);
}

async function answerClientTool(thread_id) {
  const call = [...items.values()].at(-1);
  if (call?.type !== "client_tool_call" || call.status !== "pending") return;
  call.status = "completed";
  const result = Object.hasOwn(clientTools, call.name) ? await clientTools[call.name](call.arguments) : "This page has no such tool.";
  await run("threads.add_client_tool_output", { thread_id, result });
}

function retry(item_id) {
  const ids = [...items.keys()];
  run("threads.retry_after_item", { thread_id: threadId, item_id }, () => ids.slice(ids.indexOf(item_id) + 1).forEach(remove));
}

async function listThreads() {
  const rows = [];
  for await (const { id, title } of everyRow("threads.list", {})) {
    const discard = async () => {
      await post("threads.delete", { thread_id: id });
      if (id === threadId) location.hash = "";
      else listThreads();
    };
    const link = element("a", { href: `#${id}`, dir: "auto" }, title);
    rows.push(element("li", { ariaCurrent: id === threadId }, link, quietButton("×", discard, "Delete the thread")));
  }
  $("threads").replaceChildren(...rows);
}

async function open() {
  running?.abort();
  const thread_id = (threadId = location.hash.slice(1) || null);
  [...items.keys()].forEach(remove);
  $("status").textContent = "";
  try {
    await listThreads();
    for await (const item of thread_id ? everyRow("items.list", { thread_id, order: "asc" }) : []) {
      if (thread_id === threadId) show(item);
    }
    await answerClientTool(thread_id);
  } catch (error) {
    $("status").textContent = error.message;
  }
}

composer.onsubmit = (event) => {
  event.preventDefault();
  const input = { content: [{ type: "input_text", text: messageBox.value }], attachments: [], inference_options: {} };
  if (!input.content[0].text.trim()) return;
  run(threadId ? "threads.add_user_message" : "threads.create", { thread_id: threadId, input }, () => (messageBox.value = ""));
};
messageBox.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  composer.requestSubmit();
};
$("stop").onclick = () => running?.abort();
$("new").onclick = () => (location.hash = "");
onhashchange = open;
open();
