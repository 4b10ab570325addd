// Requests to the page's own server, with its key.

const KEY_ITEM = "api-key";
const TIMEOUT_MS = 30_000;

/** The server has answered with an error. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** It is kept for as long as the tab is open. */
export const apiKey = {
  get: () => sessionStorage.getItem(KEY_ITEM) ?? "",
  set: (key) => sessionStorage.setItem(KEY_ITEM, key.trim()),
};

/** The text of a reply. Parameters that are empty are left out. */
export async function fetchText(path, parameters = {}, options = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  // No other key can be right, nor be put in a header.
  if (!/^[ -~]*$/.test(apiKey.get())) throw new Refusal(401, "");
  const reply = await fetch(`api/${path}?${new URLSearchParams(given)}`, {
    headers: { "x-api-key": apiKey.get() },
    cache: "no-store",
    signal: AbortSignal.timeout(TIMEOUT_MS),
    ...options,
  });
  const text = await reply.text();
  if (reply.ok) return text;
  const isOwn = reply.headers.get("content-type")?.includes("json");
  throw new Refusal(reply.status, isOwn ? JSON.parse(text).error : `HTTP status ${reply.status}`);
}

export async function get(path, parameters) {
  return JSON.parse(await fetchText(path, parameters));
}

export async function post(path, body) {
  return JSON.parse(await fetchText(path, {}, { method: "POST", body: JSON.stringify(body) }));
}

/** `null` in place of what the server does not have. */
export async function orNull(request) {
  try {
    return await request;
  } catch (error) {
    if (error.status === 404) return null;
    throw error;
  }
}
