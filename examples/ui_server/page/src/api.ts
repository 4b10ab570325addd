// The server's routes. A failed request throws an error whose message can be shown as it is.

import type { Message } from "./message.ts";

export const API = "/api/chat";

export type ThreadSummary = { id: string; title: string };
export type ThreadPage = { threads: ThreadSummary[]; hasMore: boolean };
type MessagePage = { messages: Message[]; hasMore: boolean };

export async function request(url: RequestInfo | URL, init?: RequestInit): Promise<Response> {
  const response = await fetch(url, init).catch((cause: unknown) => {
    throw new Error("The server cannot be reached.", { cause });
  });
  if (response.ok) return response;

  // A proxy's error is usually HTML.
  const body = await response.json().catch(() => null);
  if (typeof body?.error === "string") throw new Error(body.error);
  throw new Error(`The server is not available (HTTP ${response.status}).`);
}

async function get<T>(url: string, signal?: AbortSignal): Promise<T> {
  const response = await request(url, { signal, cache: "no-store" });
  return response.json().catch((cause: unknown) => {
    throw new Error("The server's reply cannot be read.", { cause });
  });
}

function threadUrl(id: string): string {
  return `${API}/${encodeURIComponent(id)}`;
}

export function listThreads(after?: string, signal?: AbortSignal): Promise<ThreadPage> {
  const query = after ? `?${new URLSearchParams({ after })}` : "";
  return get(API + query, signal);
}

export function listMessages(
  id: string,
  before?: string,
  signal?: AbortSignal,
): Promise<MessagePage> {
  const query = before ? `?${new URLSearchParams({ before })}` : "";
  return get(`${threadUrl(id)}/messages${query}`, signal);
}

export async function renameThread(id: string, title: string) {
  const headers = { "content-type": "application/json" };
  await request(threadUrl(id), { method: "PATCH", headers, body: JSON.stringify({ title }) });
}

export async function deleteThread(id: string) {
  await request(threadUrl(id), { method: "DELETE" });
}

export async function stopTurn(id: string) {
  await request(`${threadUrl(id)}/stop`, { method: "POST" });
}

export function describe(error: unknown): string {
  return error instanceof Error ? error.message : "Something went wrong.";
}
