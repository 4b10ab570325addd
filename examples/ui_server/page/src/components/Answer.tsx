import type { Chat } from "@ai-sdk/react";
import { isToolUIPart } from "ai";
import type { Message, Part, Status } from "../message.ts";
import { Icon, type IconName } from "./Icon.tsx";
import { InspectLink } from "./InspectLink.tsx";
import { Link, Markdown } from "./Markdown.tsx";
import { Tool } from "./Tool.tsx";
import { Value } from "./Value.tsx";

type Props = { chat: Chat<Message>; message: Message; status: Status };

/** The parts of an assistant's message, and how its turn ended. */
export function Answer({ chat, message, status }: Props) {
  const failure = message.metadata?.error?.message ?? "The answer failed.";
  return (
    <>
      {message.parts.map((part, index) => (
        <AnswerPart key={index} chat={chat} message={message} status={status} part={part} />
      ))}
      {status === "stopped" && <p className="muted">Stopped</p>}
      {status === "failed" && <p className="problem">{failure}</p>}
      {message.metadata?.turn && <InspectLink turn={message.metadata.turn} />}
    </>
  );
}

function AnswerPart({ chat, message, status, part }: Props & { part: Part }) {
  if (isToolUIPart(part)) {
    const progress = message.parts
      .filter((other) => other.type === "data-progress")
      .findLast(({ data }) => data.toolCallId === part.toolCallId)?.data.progress;
    return (
      <Tool key={part.toolCallId} chat={chat} part={part} progress={progress} status={status} />
    );
  }
  switch (part.type) {
    case "text":
      return <Markdown text={part.text} />;
    case "reasoning":
      return (
        <details className="reasoning">
          <summary>Reasoning</summary>
          <Markdown text={part.text} />
        </details>
      );
    case "source-url":
      return (
        <p className="source">
          Source: <Link href={part.url}>{part.title ?? part.url}</Link>
        </p>
      );
    case "source-document":
      return (
        <p className="source">
          Source: <bdi>{part.title || "a document"}</bdi>
        </p>
      );
    case "data-phase":
      return (
        <p className="phase step">
          <Icon name={phaseIcon(part.data.status, status)} />
          <bdi>{part.data.label}</bdi>
        </p>
      );
    case "data-steering":
      return (
        <p className="muted">
          You added: <bdi>{part.data.text}</bdi>
        </p>
      );
    case "data-answer":
      return <Value value={part.data} />;
    default:
      return null;
  }
}

function phaseIcon(phase: "running" | "done" | "failed" | "waiting", turn: Status): IconName {
  if (phase === "done") return "done";
  if (phase === "failed") return "close";
  if (turn === "running") return phase;
  return turn === "paused" ? "waiting" : "close";
}
