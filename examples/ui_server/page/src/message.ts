// The messages that callspec's server sends.

import { isToolUIPart, type UIMessage } from "ai";

export type Status = "running" | "paused" | "done" | "stopped" | "failed";

type Metadata = { status: Status; turn?: string; error?: { code: string; message: string } };

type Data = {
  phase: { label: string; status: "running" | "done" | "failed" | "waiting" };
  progress: { toolCallId: string; progress: unknown };
  answer: unknown;
  steering: { text: string };
};

export type Message = UIMessage<Metadata, Data>;
export type Part = Message["parts"][number];

export function statusOf(message: Message | undefined): Status | undefined {
  return message?.metadata?.status;
}

export function textOf(message: Message): string {
  return message.parts.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n\n");
}

export function filesOf(message: Message) {
  return message.parts.filter((part) => part.type === "file");
}

/** Whether the turn needs an approval for this part, or its result from the browser. */
export function isWaiting(part: Part): boolean {
  if (!isToolUIPart(part)) return false;
  if (part.state === "approval-requested") return true;
  return part.state === "input-available" && !part.providerExecuted;
}
