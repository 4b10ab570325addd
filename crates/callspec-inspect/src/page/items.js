// The items of a conversation.

import { h } from "./dom.js";
import { showJsonText, showValue } from "./json.js";

const ROLES = { user: "User", assistant: "Assistant", tool: "Tool", note: "Note" };

/** `key` names it on the page. */
export function showItem({ role, parts }, key, isNew = false) {
  return h("div", { key, class: isNew ? "item new" : "item" },
    h("b", null, ROLES[role] ?? role),
    parts.map((part, index) => showPart(part, `${key}.${index}`)),
  );
}

export function showItems(items, key, isNew = false) {
  return items.map((item, index) => showItem(item, `${key}.${index}`, isNew));
}

function showPart(part, key) {
  const [[kind, content]] = Object.entries(part);
  const captioned = (caption, ...shown) => [h("small", null, caption), shown];
  switch (kind) {
    case "text":
      return showValue(content.text, key);
    case "reasoning":
      return captioned("reasoning", showValue(content.text || "(not readable)", key));
    case "tool_call":
      return captioned(`calls ${content.name}`, showJsonText(content.arguments, key));
    case "tool_result":
      return captioned(`${content.is_error ? "mistake in" : "result of"} ${content.name}`, showResult(content, key));
    case "media":
      return showMedia(content);
    default:
      return captioned(kind.replace("_", " "), showValue(content, key));
  }
}

export function showResult({ text, media = [] }, key) {
  return [showValue(text, key), media.map(showMedia)];
}

/** A link is not followed: that would tell its owner who is looking. */
function showMedia({ mime_type, name, source }) {
  const isShown = source.base64 != null && /^image\/(png|jpeg|gif|webp)$/.test(mime_type);
  return [
    h("small", null, ["attachment", name, mime_type, source.url].filter(Boolean).join(" · ")),
    isShown && h("img", { src: `data:${mime_type};base64,${source.base64}`, alt: name ?? "" }),
  ];
}
