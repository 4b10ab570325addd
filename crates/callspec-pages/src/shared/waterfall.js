// A tree of things that took time, each with its bar, and the details of one beside it.

import { h } from "./dom.js";
import { count, duration, plural } from "./format.js";
import { redraw } from "./page.js";

/** More would make the page slow. */
const ROWS_PER_PAGE = 2000;
const DEEPEST_INDENT = 12;

/**
 * @typedef {object} Row
 * @property {string} id
 * @property {string | null} parent
 * @property {string} label
 * @property {string} status
 * @property {string} tone good, bad, busy or plain
 * @property {number} start in milliseconds
 * @property {number} end also for one that still runs
 * @property {string[]} remarks
 */

/** What the person has folded and paged to. It starts anew for another tree. */
let state = { tree: null, folded: new Set(), page: 0, revealed: null };

/**
 * @param {object} content
 * @param {string} content.tree names the whole
 * @param {Row[]} content.rows earliest first
 * @param {string} [content.selected] the id of the row that `details` are of
 * @param {(id?: string) => string} content.linkTo the address that selects a row, or none
 * @param {any} content.details
 */
export function waterfall({ tree, rows, selected, linkTo, details }) {
  if (state.tree !== tree) state = { tree, folded: new Set(), page: 0, revealed: null };
  const ordered = inTreeOrder(rows);
  const isNewlySelected = state.revealed !== selected;
  state.revealed = selected;
  if (isNewlySelected) unfoldAround(ordered.find((node) => node.row.id === selected));

  const visible = withoutFolded(ordered);
  const place = visible.findIndex((node) => node.row.id === selected);
  if (isNewlySelected && place >= 0) {
    state.page = Math.floor(place / ROWS_PER_PAGE);
    document.addEventListener("drawn", scrollToSelected, { once: true });
  }
  const pages = Math.ceil(visible.length / ROWS_PER_PAGE);
  state.page = Math.min(state.page, pages - 1);
  const first = state.page * ROWS_PER_PAGE;

  const start = rows.reduce((earliest, row) => Math.min(earliest, row.start), Infinity);
  const end = rows.reduce((latest, row) => Math.max(latest, row.end), start + 1);
  const share = (ms) => `${((100 * ms) / (end - start)).toFixed(2)}%`;
  const bar = (row) => ({ "margin-left": share(row.start - start), width: share(row.end - row.start) });
  const lines = visible.slice(first, first + ROWS_PER_PAGE).map((node) => line(node, selected, linkTo, bar));

  return h("div", { class: "split" },
    h("section", { class: "waterfall" },
      h("div", { class: "tools" }, failureLink(ordered, selected, linkTo), foldButtons(ordered), pager(pages, visible.length)),
      h("ul", null, lines),
    ),
    h("aside", { key: selected, class: details ? "details" : "details empty" },
      details ? h("a", { class: "close", href: linkTo() }, "Close") : h("p", { class: "faint" }, "Select a row to see more."),
      details,
    ),
  );
}

/** Each row follows its parent. One whose parent is unknown, or its own descendant, is a root. */
function inTreeOrder(rows) {
  const ids = new Set(rows.map((row) => row.id));
  const children = Map.groupBy(rows, (row) => (ids.has(row.parent) ? row.parent : null));
  const ordered = [];
  const placed = new Set();
  for (const root of [...(children.get(null) ?? []), ...rows]) {
    const pending = [{ row: root, parent: null, depth: 0, children: [] }];
    for (let node = pending.pop(); node; node = pending.pop()) {
      if (placed.has(node.row)) continue;
      placed.add(node.row);
      ordered.push(node);
      node.children = children.get(node.row.id) ?? [];
      for (const row of node.children.toReversed()) {
        pending.push({ row, parent: node, depth: node.depth + 1, children: [] });
      }
    }
  }
  return ordered;
}

function unfoldAround(node) {
  for (let outer = node?.parent; outer; outer = outer.parent) state.folded.delete(outer.row.id);
}

function withoutFolded(ordered) {
  let foldedAt = Infinity;
  return ordered.filter(({ row, depth }) => {
    if (depth > foldedAt) return false;
    foldedAt = state.folded.has(row.id) ? depth : Infinity;
    return true;
  });
}

function scrollToSelected() {
  document.querySelector(".waterfall [aria-current]")?.scrollIntoView({ block: "nearest" });
}

function line({ row, depth, children }, selected, linkTo, bar) {
  const isFolded = state.folded.has(row.id);
  const toggle = () => {
    if (!state.folded.delete(row.id)) state.folded.add(row.id);
    redraw();
  };
  const fold = { class: "fold", "aria-label": `Fold ${row.label}`, "aria-expanded": String(!isFolded), onclick: toggle };
  const took = row.end > row.start && duration(row.end - row.start);
  const remarks = [row.tone !== "good" && row.status, ...row.remarks, isFolded && `${count(children.length)} folded`];
  return h("li", { key: row.id, class: row.tone, style: { "--depth": Math.min(depth, DEEPEST_INDENT) } },
    children.length > 0 ? h("button", fold) : h("span", { class: "fold" }),
    h("a", { href: linkTo(row.id), "aria-current": row.id === selected && "true", draggable: "false" },
      h("span", { class: "name" }, h("bdi", null, row.label), " ", h("small", null, remarks.filter(Boolean).join(" · "))),
      h("small", { class: "took" }, took),
      h("span", { class: "track" }, h("span", { class: "bar", style: bar(row) })),
    ),
  );
}

/** A row that has failed because one below it has is not worth a jump. */
function failureLink(ordered, selected, linkTo) {
  const isBad = (row) => row.tone === "bad";
  const causes = ordered.filter((node) => isBad(node.row) && !node.children.some(isBad));
  if (causes.length === 0) return null;
  const next = causes[(causes.findIndex((node) => node.row.id === selected) + 1) % causes.length];
  const showAgain = () => {
    state.revealed = null;
    redraw();
  };
  const label = causes.length === 1 ? "Go to the failure" : `Next of ${plural(causes.length, "failure")}`;
  return h("a", { class: "button bad", href: linkTo(next.row.id), onclick: showAgain }, label);
}

function foldButtons(ordered) {
  const fold = (nodes) => () => {
    state.folded = new Set(nodes.map((node) => node.row.id));
    redraw();
  };
  const foldable = ordered.filter((node) => node.children.length > 0 && node.depth > 0);
  return foldable.length > 0 && [
    h("button", { onclick: fold(foldable) }, "Fold all"),
    h("button", { onclick: fold([]) }, "Unfold all"),
  ];
}

function pager(pages, rows) {
  const turn = (label, page) => {
    const go = () => {
      state.page = page;
      redraw();
    };
    return h("button", { onclick: go, disabled: page < 0 || page >= pages }, label);
  };
  const first = state.page * ROWS_PER_PAGE;
  const range = `Rows ${count(first + 1)} to ${count(Math.min(first + ROWS_PER_PAGE, rows))} of ${count(rows)}`;
  return pages > 1 && [turn("Earlier", state.page - 1), h("small", null, range), turn("Later", state.page + 1)];
}
