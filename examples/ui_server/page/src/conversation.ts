// Keeps the AI SDK's `Chat` in step with a thread on the server.
//
// The server owns the history, and a turn goes on there whether or not a page is watching. So a
// reload, a lost connection and a change in another tab all have one remedy, `#refresh`: read the
// newest messages, and if the last is still running, attach to its stream. The history is never
// applied while a stream is open, as both write the same message.

import { Chat } from "@ai-sdk/react";
import { DefaultChatTransport, getToolName, isToolUIPart } from "ai";
import * as api from "./api.ts";
import { announceChange, RETRY_MS, watchChanges } from "./changes.ts";
import { type Content, type Draft, draftOf, putBack } from "./drafts.ts";
import { isWaiting, type Message, statusOf } from "./message.ts";
import { markStored } from "./route.ts";
import { Store } from "./store.ts";

/** The tools that the agent may run in the browser. */
const BROWSER_TOOLS = new Map<string, () => unknown>([
  ["get_time_zone", () => Intl.DateTimeFormat().resolvedOptions().timeZone],
]);

/** `outage` says why the messages may be out of date. */
type History = { loaded: boolean; hasMore: boolean; outage?: string };

export class Conversation {
  readonly chat: Chat<Message>;
  readonly draft: Store<Draft>;
  readonly history = new Store<History>({ loaded: false, hasMore: false });

  #isOpen = false;
  #isPosting = false;
  #needsRefresh = false;
  #loading?: AbortController;
  #retryTimer?: number;

  constructor(id: string) {
    this.draft = draftOf(id);
    this.chat = new Chat<Message>({
      id,
      transport: new DefaultChatTransport({
        api: api.API,
        fetch: (url, init) =>
          init?.method === "POST" ? this.#post(url, init) : api.request(url, init),
        prepareSendMessagesRequest: ({ messages, trigger, messageId }) => ({
          body: { id, trigger, messageId, messages: messages.slice(-1) },
        }),
      }),
      onToolCall: ({ toolCall }) => this.#runTool(toolCall.toolName, toolCall.toolCallId),
      sendAutomaticallyWhen: ({ messages }) => {
        const last = messages.at(-1);
        return statusOf(last) === "paused" && !last?.parts.some(isWaiting);
      },
      onFinish: ({ isError }) => {
        const status = statusOf(this.chat.lastMessage);
        if (status === "running") this.#refreshLater("The connection was lost.");
        else if (isError && status !== "failed") this.#refreshLater();
        else if (this.#needsRefresh) void this.#refresh();
      },
    });
  }

  /** Follows the thread until the returned function is called, which leaves its turn running. */
  open(): () => void {
    this.#isOpen = true;
    const stopWatching = watchChanges((id) => {
      if (!id || id === this.chat.id) void this.#refresh();
    });
    void this.#refresh();

    return () => {
      this.#isOpen = false;
      stopWatching();
      this.#loading?.abort();
      if (!this.#isPosting) void this.chat.stop();
    };
  }

  /** Sends a new message, or with `messageId` one that replaces that message and all after it. */
  async send({ text, files }: Content, messageId?: string) {
    const message = text ? { text, files, messageId } : { files, messageId };
    const started = await this.#startTurn(() => this.chat.sendMessage(message));
    if (!started) putBack(this.draft, { text, files });
  }

  /** Answers a user's message again, which removes all after it. */
  async retry(messageId: string) {
    await this.#startTurn(() => this.chat.regenerate({ messageId }));
  }

  /** Asks the server, since another device may have added turns that are not shown here. */
  async hasTurnsAfter(messageId: string): Promise<boolean> {
    const { messages } = await api.listMessages(this.chat.id);
    return messages.findLast((message) => message.role === "user")?.id !== messageId;
  }

  /** Stops the turn itself. `chat.stop()` would only close the connection. */
  async stop() {
    await api.stopTurn(this.chat.id);
  }

  async loadEarlier() {
    const oldestId = this.chat.messages[0]?.id;
    const { messages, hasMore } = await api.listMessages(this.chat.id, oldestId);
    if (this.chat.messages[0]?.id !== oldestId) return;
    this.chat.messages = [...messages, ...this.chat.messages];
    this.history.update({ hasMore });
  }

  /** Shows the user why an action failed. */
  report = (error: unknown) => this.draft.update({ problem: api.describe(error) });

  get #isBusy(): boolean {
    return this.chat.status === "submitted" || this.chat.status === "streaming";
  }

  /** Returns whether the server took the request. If not, restores the messages and says why. */
  async #startTurn(submit: () => Promise<void>): Promise<boolean> {
    if (this.#isBusy) return false;
    const before = this.chat.messages;
    this.draft.update({ problem: undefined });
    await submit();
    if (!this.chat.error || this.chat.lastMessage?.role !== "user") return true;

    this.chat.messages = before;
    this.draft.update({ problem: `Your message was not sent. ${this.chat.error.message}` });
    return false;
  }

  /** If the thread is closed meanwhile, hangs up only once the server has the message. */
  async #post(url: RequestInfo | URL, init: RequestInit): Promise<Response> {
    this.#loading?.abort();
    this.#isPosting = true;
    const response = await api.request(url, init).finally(() => (this.#isPosting = false));

    markStored(this.chat.id);
    announceChange(this.chat.id);
    if (!this.#isOpen) void this.chat.stop();
    return response;
  }

  #runTool(tool: string, toolCallId: string) {
    const run = BROWSER_TOOLS.get(tool);
    // Not awaited: the SDK applies the output only after `onToolCall` has returned.
    if (run) void this.chat.addToolOutput({ tool, toolCallId, output: run() });
  }

  async #refresh() {
    clearTimeout(this.#retryTimer);
    this.#loading?.abort();
    this.#needsRefresh = true;
    if (!this.#isOpen || this.#isBusy) return;

    this.#loading = new AbortController();
    const { signal } = this.#loading;
    try {
      const page = await api.listMessages(this.chat.id, undefined, signal);
      if (signal.aborted || this.#isBusy) return;
      this.#needsRefresh = false;
      this.#showNewest(page.messages, page.hasMore);
      await this.#continueTurn();
    } catch (error) {
      if (!signal.aborted) this.#refreshLater(api.describe(error));
    }
  }

  #refreshLater(outage?: string) {
    this.history.update({ outage });
    clearTimeout(this.#retryTimer);
    this.#retryTimer = window.setTimeout(() => this.#refresh(), RETRY_MS);
  }

  /** Keeps the earlier messages that are already loaded, if the newest ones join up with them. */
  #showNewest(newest: Message[], hasMore: boolean) {
    const overlap = this.chat.messages.findIndex((message) => message.id === newest[0]?.id);
    const earlier = hasMore && overlap > 0 ? this.chat.messages.slice(0, overlap) : [];
    this.chat.messages = [...earlier, ...newest.map((message) => this.#withShownParts(message))];
    this.history.set({
      loaded: true,
      hasMore: earlier.length > 0 ? this.history.get().hasMore : hasMore,
    });
    if (newest.length > 0) markStored(this.chat.id);
  }

  /** The history may lack a running answer's text, so what is shown stays until the replay. */
  #withShownParts(message: Message): Message {
    if (statusOf(message) !== "running") return message;
    const shown = this.chat.messages.find(({ id }) => id === message.id);
    return shown ? { ...message, parts: shown.parts } : message;
  }

  async #continueTurn() {
    const last = this.chat.lastMessage;
    if (last && statusOf(last) === "paused") {
      for (const part of last.parts.filter(isWaiting).filter(isToolUIPart)) {
        this.#runTool(getToolName(part), part.toolCallId);
      }
    } else if (statusOf(last) === "running") {
      await this.chat.resumeStream();
      const isUnfinished = statusOf(this.chat.lastMessage) === "running";
      if (isUnfinished && !this.#isBusy) this.#refreshLater("The connection was lost.");
    }
  }
}
