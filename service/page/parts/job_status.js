// How far a job has come.

import { badge } from "../controls.js";
import { element } from "../dom.js";
import { isActive } from "../state.js";

const TONES = { succeeded: "good", failed: "bad", running: "", queued: "soft", cancelled: "soft" };

export const statusBadge = ({ status }) => badge(status, `status ${TONES[status]}`);

export function jobProgress(job) {
  if (!isActive(job)) return null;
  const { stage = job.status === "queued" ? "Waiting for a worker" : "Starting", done, total } = job.progress ?? {};
  const text = total ? `${stage}: ${done.toLocaleString()} of ${total.toLocaleString()}` : stage;
  return [element("progress", { "aria-label": text, ...(total ? { max: total, value: done } : {}) }), element("small", {}, text)];
}
