import { useChat } from "@ai-sdk/react";
import { useEffect, useRef, useState } from "react";
import { Conversation } from "../conversation.ts";
import type { Content } from "../drafts.ts";
import { filesOf, isWaiting, type Message, type Status, statusOf, textOf } from "../message.ts";
import { useStore } from "../store.ts";
import { Answer } from "./Answer.tsx";
import { Attachment } from "./Attachment.tsx";
import { Composer } from "./Composer.tsx";
import { useDialog } from "./Dialog.tsx";
import { Icon, IconButton } from "./Icon.tsx";

const LATER_TURNS = "All later messages in this chat will be removed.";

export function Thread({ id }: { id: string }) {
  const [conversation] = useState(() => new Conversation(id));
  const { chat, draft, report } = conversation;
  const { messages, status, error } = useChat({ chat, throttle: 40 });
  const { loaded, hasMore, outage } = useStore(conversation.history);
  const [dialog, prompt] = useDialog();
  const scroller = useRef<HTMLDivElement>(null);

  useEffect(() => conversation.open(), [conversation]);

  const last = messages.at(-1);
  const isConnected = status === "submitted" || status === "streaming";
  const isRunning = statusOf(last) === "running";
  const isAsking = statusOf(last) === "paused" && last?.parts.some(isWaiting);
  const isBusy = isConnected || isRunning;
  const isOffline = outage !== undefined && !isConnected;

  function send(content: Content) {
    void conversation.send(content);
    scroller.current?.scrollTo({ top: 0 });
  }

  async function retry(message: Message) {
    if (await conversation.hasTurnsAfter(message.id)) {
      const options = {
        title: "Answer this again?",
        action: "Remove and retry",
        warning: LATER_TURNS,
      };
      if ((await prompt(options)) === undefined) return;
    }
    await conversation.retry(message.id);
  }

  async function edit(message: Message) {
    const warning = (await conversation.hasTurnsAfter(message.id)) ? LATER_TURNS : undefined;
    const field = { label: "Edited message", value: textOf(message), multiline: true };
    const text = await prompt({ title: "Edit message", action: "Save and send", warning, field });
    if (text) await conversation.send({ text, files: filesOf(message) }, message.id);
  }

  /** A turn that later ones have replaced can neither run nor be continued. */
  function shownStatus(message: Message): Status {
    const own = statusOf(message) ?? "done";
    return message !== last && (own === "running" || own === "paused") ? "stopped" : own;
  }

  return (
    <main>
      <header>
        <IconButton icon="menu" label="Show chats" popoverTarget="threads" />
        callspec
      </header>
      <div className="scroller" ref={scroller}>
        <div className="messages" role="log" aria-label="Messages" aria-busy={isBusy}>
          {loaded && messages.length === 0 && <Welcome />}
          {hasMore && (
            <button onClick={() => conversation.loadEarlier().catch(report)}>
              Show earlier messages
            </button>
          )}
          {messages.map((message, index) =>
            message.role === "user" ? (
              <article key={message.id} className="user" aria-label="You">
                <UserContent message={message} />
                <IconButton
                  icon="edit"
                  label="Edit"
                  disabled={isBusy}
                  onClick={() => edit(message).catch(report)}
                />
              </article>
            ) : (
              <article
                key={message.id}
                className="assistant"
                aria-label="Assistant"
                data-status={shownStatus(message)}
              >
                <Answer chat={chat} message={message} status={shownStatus(message)} />
                <IconButton
                  icon="retry"
                  label="Retry"
                  disabled={isBusy}
                  onClick={() => retry(messages[index - 1]!).catch(report)}
                />
              </article>
            ),
          )}
          {error && isAsking && <p className="problem">Your reply was not sent. {error.message}</p>}
          {(isBusy || isOffline) && (
            <output className="step">
              <Icon name="running" />
              {isOffline ? `${outage} Trying again…` : "Working…"}
            </output>
          )}
        </div>
      </div>
      <footer>
        <Composer
          draft={draft}
          isBusy={isBusy}
          onSend={send}
          onStop={isRunning ? () => conversation.stop().catch(report) : undefined}
        />
      </footer>
      {dialog}
    </main>
  );
}

function Welcome() {
  return (
    <div className="welcome">
      <img src="icon.svg" alt="" />
      <h1>What can I do for you?</h1>
      <p className="muted">An answer goes on if you reload the page or open another chat.</p>
    </div>
  );
}

function UserContent({ message }: { message: Message }) {
  return (
    <div className="bubble">
      <ul className="attachments">
        {filesOf(message).map((file, index) => (
          <Attachment key={index} file={file} />
        ))}
      </ul>
      <p className="plain">{textOf(message)}</p>
    </div>
  );
}
