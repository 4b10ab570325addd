import type { Chat } from "@ai-sdk/react";
import { type DynamicToolUIPart, getToolName, type ToolUIPart } from "ai";
import { isWaiting, type Message, type Status } from "../message.ts";
import { Icon, type IconName } from "./Icon.tsx";
import { Question, type QuestionInput } from "./Question.tsx";
import { formatName, isEmpty, Value } from "./Value.tsx";

type ToolPart = ToolUIPart | DynamicToolUIPart;
type Props = { chat: Chat<Message>; part: ToolPart; progress: unknown; status: Status };

/** A tool call, or the form for the approval or the answer that it is waiting for. */
export function Tool({ chat, part, progress, status }: Props) {
  const tool = getToolName(part);
  const { toolCallId } = part;
  const summary = <Summary part={part} progress={progress} status={status} />;
  if (status !== "paused") return summary;

  if (part.state === "approval-requested") {
    const decide = (approved: boolean) =>
      chat.addToolApprovalResponse({ id: part.approval.id, approved });
    return (
      <section className="card" aria-label="Approval">
        <strong>{formatName(tool)} needs your approval</strong>
        {part.approval.requestReason && <p dir="auto">{part.approval.requestReason}</p>}
        {!isEmpty(part.input) && <Value value={part.input} />}
        <div className="buttons">
          <button onClick={() => decide(false)}>Reject</button>
          <button className="primary" onClick={() => decide(true)}>
            Approve
          </button>
        </div>
      </section>
    );
  }
  if (tool !== "ask" || part.providerExecuted) return summary;

  // Once answered the form is only hidden, so it is still filled in if the answer is refused.
  return (
    <>
      <Question
        input={part.input as QuestionInput}
        hidden={!isWaiting(part)}
        onAnswer={(output) => chat.addToolOutput({ tool, toolCallId, output })}
        onDecline={() =>
          chat.addToolOutput({ tool, toolCallId, state: "output-error", errorText: "Declined." })
        }
      />
      {!isWaiting(part) && summary}
    </>
  );
}

function Summary({ part, progress, status }: Omit<Props, "chat">) {
  const tool = getToolName(part);
  const question = tool === "ask" ? (part.input as Partial<QuestionInput>)?.question : undefined;
  const { icon, note } = outcomeOf(part, status);
  const heading = (
    <>
      <Icon name={icon} />
      <bdi>{question ?? formatName(tool)}</bdi>
      {note && <span className="muted">{note}</span>}
      {icon === "running" && !isEmpty(progress) && <Value value={progress} />}
    </>
  );

  const input = question ? null : part.input;
  const result = part.errorText ?? part.output;
  if (isEmpty(input) && isEmpty(result)) return <div className="tool step">{heading}</div>;
  return (
    <details className="tool">
      <summary className="step">{heading}</summary>
      {!isEmpty(input) && <Value value={input} />}
      {!isEmpty(result) && <Value value={{ result }} />}
    </details>
  );
}

function outcomeOf(part: ToolPart, status: Status): { icon: IconName; note?: string } {
  if (part.approval?.approved === false || part.state === "output-denied") {
    return { icon: "close", note: "Rejected" };
  }
  if (part.state === "output-error") {
    return { icon: "close", note: getToolName(part) === "ask" ? "Declined" : "Failed" };
  }
  if (part.state === "output-available") return { icon: "done" };
  if (status === "running") return { icon: "running" };
  if (status === "paused") return { icon: "waiting" };
  return { icon: "close", note: "Not finished" };
}
