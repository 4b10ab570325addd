// Finding a turn.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { count, duration, plural } from "./format.js";
import { badge, choice, field, filters, link, period } from "./page.js";
import { describeNeed, OUTCOMES, timeOf } from "./status.js";
import { costOf, readUsage } from "./usage.js";

const OUTCOME_CHOICES = { "": "any", ...Object.fromEntries(Object.keys(OUTCOMES).map((name) => [name, name])) };

export async function loadList(route) {
  const { session, owner, outcome, min_cost, order, page, waiting_after } = route;
  const zone = -new Date().getTimezoneOffset();
  const [turns, waiting] = await Promise.all([
    get("turns", { session, owner, outcome, min_cost, order, page, zone, ...period.of(route) }),
    get("waiting", { after: waiting_after }),
  ]);
  return { ...turns, waiting };
}

export function listView({ found, is_whole, waiting }, route) {
  return [
    filters(
      field("Session", "session", { type: "search", size: 16 }),
      field("Owner", "owner", { type: "search", size: 10 }),
      period.fields(),
      choice("Outcome", "outcome", OUTCOME_CHOICES),
      field("At least, in dollars", "min_cost", { type: "number", min: 0, max: 1e9, step: "any" }),
      choice("Order", "order", { "": "newest first", cost: "dearest first" }),
    ),
    chart(found.chart),
    waitingList(waiting, route),
    h("h2", { id: "total" }, plural(found.total, "turn"), !is_whole && " so far. The store is still being read."),
    h("ul", { id: "turns", class: "rows" }, found.rows.map(row)),
    found.total === 0 && is_whole && h("p", { class: "faint hint" }, whyEmpty(route)),
    pager(found.pages, route),
  ];
}

function whyEmpty(route) {
  if (Object.keys(route).length > 0) return "No turn matches.";
  return "The store has no turns yet. To see inside them, give the runner .observer(Recorder::new()).";
}

function row(turn) {
  const usage = turn.usage && readUsage(turn.usage);
  const spent = usage && (usage.cost == null ? plural(usage.input + usage.output, "token") : costOf(usage));
  return h("li", { key: `${turn.id} ${turn.session}` },
    h("a", { href: link({ turn: turn.id, session: turn.session }) },
      badge(turn.outcome, OUTCOMES[turn.outcome][0]),
      h("bdi", { class: "name" }, turn.message || "(no text)"),
      h("small", { class: "where" }, turn.owner && `${turn.owner} · `, turn.session),
      h("small", null, timeOf(turn)),
      h("small", { class: "cost" }, turn.elapsed_ms != null && duration(turn.elapsed_ms)),
      h("small", { class: "cost" }, spent),
    ),
  );
}

function pager(pages, route) {
  const page = Number(route.page ?? 0);
  const to = (label, other) => h("a", { class: "button", href: link({ ...route, page: other || null }) }, label);
  return pages > 1 && h("nav", { class: "tools" },
    page > 0 && to("Previous", page - 1),
    h("small", null, `Page ${count(page + 1)} of ${count(pages)}`),
    page + 1 < pages && to("Next", page + 1),
  );
}

function waitingList({ sessions, has_more }, route) {
  const line = ({ session, owner, waiting }) => h("li", { key: session },
    h("a", { href: link({ session }) },
      h("bdi", { class: "name" }, waiting.map(describeNeed).join("; ").slice(0, 300)),
      h("small", null, owner && `${owner} · `, session),
    ),
  );
  const more = link({ ...route, waiting_after: sessions.at(-1)?.session });
  return sessions.length > 0 && h("details", { id: "waiting" },
    h("summary", null, badge(`${plural(sessions.length, "session")}${has_more ? " and more" : ""}`, "busy"), " waiting for a person"),
    h("ul", { class: "rows" }, sessions.map(line)),
    has_more && h("a", { class: "button", href: more }, "More"),
  );
}
