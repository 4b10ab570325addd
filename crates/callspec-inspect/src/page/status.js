// How turns and spans stand, and what a turn waits for.

import { time } from "./format.js";

/** For each outcome of a turn: its tone, and what it means for the session. */
export const OUTCOMES = {
  running: ["busy", "It is running. Nothing is committed yet."],
  committed: ["good", "It is committed."],
  paused: ["busy", "It paused for a person."],
  stopped: ["plain", "It was stopped, and has committed what it had by then."],
  failed: ["bad", "It was rolled back. The session keeps only its effects."],
  cancelled: ["plain", "Its caller went away, so it was rolled back. The session keeps only its effects."],
  lost: ["bad", "Its process died, so it was rolled back. The session keeps only its effects."],
  rewound: ["plain", "It was committed, and then rolled back by a rewind, a retry or an edit."],
};

const SPAN_TONES = { ok: "good", failed: "bad", panicked: "bad", running: "busy", paused: "busy" };

/** `{ status, tone, error }`. A span with no end shares the outcome of its turn. */
export function standingOf({ outcome }, turn) {
  const status = outcome?.failed == null ? (outcome ?? turn.outcome) : "failed";
  return { status, tone: SPAN_TONES[status] ?? "plain", error: outcome?.failed };
}

export function timeOf(turn) {
  return turn.is_time_known ? time(turn.time) : `by ${time(turn.time)}`;
}

export function describeNeed({ need }) {
  const { tool, name, text, arguments: input } = Object.values(need)[0];
  if (text != null) return `An answer to: ${text}`;
  return tool ? `Approval of ${tool} ${input}` : `Whether to run ${name} ${input} again`;
}
