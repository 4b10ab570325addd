// Tells every tab, this one included, when to ask the server again.

const CHANNEL = "callspec-changes";
const sender = new BroadcastChannel(CHANNEL);

/** How long to wait before a failed read is tried again. */
export const RETRY_MS = 1000;

export function announceChange(threadId: string) {
  // oxlint-disable-next-line unicorn/require-post-message-target-origin -- a channel takes none
  sender.postMessage(threadId);
}

/**
 * Calls `listener` with the id of a thread that a tab has changed. Other devices announce nothing,
 * so it is also called, with no id, when the user or the network comes back.
 *
 * Returns a function that stops watching.
 */
export function watchChanges(listener: (threadId?: string) => void): () => void {
  const watching = new AbortController();
  const options = { signal: watching.signal };
  const receiver = new BroadcastChannel(CHANNEL);
  const onReturn = () => document.hidden || listener();

  receiver.addEventListener("message", (event) => listener(event.data));
  document.addEventListener("visibilitychange", onReturn, options);
  window.addEventListener("focus", onReturn, options);
  window.addEventListener("online", onReturn, options);
  return () => {
    watching.abort();
    receiver.close();
  };
}
