// How nodes, runs and executions stand.

const TONES = {
  active: "good",
  succeeded: "good",
  inactive: "bad",
  failed: "bad",
  timeout: "bad",
  degraded: "busy",
  queued: "busy",
  running: "busy",
};

export const toneOf = (status) => TONES[status] ?? "plain";

/** In milliseconds. `now` is by the plane's clock. */
export function spanOf({ started_at, completed_at }, now) {
  const start = Date.parse(started_at);
  return { start, end: Math.max(start, Date.parse(completed_at ?? now)) };
}
