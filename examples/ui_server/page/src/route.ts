// Which thread is open: `?thread=ID`, or else the new one, which the server does not know yet.

import { generateId } from "ai";
import { draftOf } from "./drafts.ts";
import { Store } from "./store.ts";

const NEW_THREAD_KEY = "new-thread";

// The new thread keeps its id until its first message, so that its draft can be found again.
const savedId = sessionStorage.getItem(NEW_THREAD_KEY);
let newThreadId = savedId && draftOf(savedId).get().text ? savedId : reserveId();

export const openThreadId = new Store(idInAddress());
window.addEventListener("popstate", () => openThreadId.set(idInAddress()));

/** Ids begin with the time, because the server lists threads by id. */
function reserveId(): string {
  const id = `${Date.now()}-${generateId()}`;
  sessionStorage.setItem(NEW_THREAD_KEY, id);
  return id;
}

function idInAddress(): string {
  return new URLSearchParams(location.search).get("thread") || newThreadId;
}

/** The address of a thread, or without `id` that of the new one. */
export function addressOf(id?: string): string {
  return id ? `?${new URLSearchParams({ thread: id })}` : location.pathname;
}

export function openThread(id?: string) {
  if ((id ?? newThreadId) === openThreadId.get()) return;
  history.pushState(null, "", addressOf(id));
  openThreadId.set(idInAddress());
}

/** Notes that the server has the thread, which gives the new thread an address of its own. */
export function markStored(id: string) {
  if (id !== newThreadId) return;
  newThreadId = reserveId();
  if (id === openThreadId.get()) history.replaceState(null, "", addressOf(id));
}
