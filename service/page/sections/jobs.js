// The list of jobs, with what can be done with each.

import { actionButton, deleteButton } from "../actions.js";
import { call } from "../api.js";
import { renameButton } from "../dialogs/rename.js";
import { openReport } from "../dialogs/report.js";
import { $, element, showList } from "../dom.js";
import { downloadAnswers, downloadDelta, downloadExport } from "../download.js";
import { capitalise, fileNames, formatTime, joinParts, modelLabel } from "../labels.js";
import { pagedLoader } from "../paging.js";
import { isActive, state } from "../state.js";
import { submitJob } from "../submit.js";
import { promoteButton } from "./aliases.js";
import { askButton } from "./ask.js";

export const scope = "jobs";
const section = $("#jobs");
const loadJobs = pagedLoader("jobs", $(".more", section), 10);

export async function load() {
  state.jobs = await loadJobs();
}

export function render() {
  showList($("ul", section), state.jobs, (job) => ({ text: describe(job), buttons: buttons(job) }));
}

function describe(job) {
  const data = fileNames(job) || (job.dataset ? "uploaded data" : "the built-in set");
  const isExport = job.type === "export";
  const what = isExport ? ["Export", job.options.format].filter(Boolean).join(" as ") : `${capitalise(job.type)} on ${data}`;
  return [
    element("h3", {}, job.name || what, " ", element("span", { className: `status ${job.status}` }, job.status)),
    ...(job.status === "running" ? progress(job.progress) : []),
    job.error && element("p", { className: "failed" }, job.error.message),
    job.summary && element("p", {}, job.summary),
    element("small", {}, joinParts(job.name && what, method(job), modelLabel(job.model))),
    element("small", {}, joinParts(formatTime(job.created_at), job.caller && `by ${job.caller}`, job.id)),
  ];
}

// Name the method that was asked for, and the one that was kept if that is another.
function method(job) {
  if (job.type !== "align") return null;
  const kept = state.deltas.find((delta) => delta.id === job.delta)?.method;
  return [...new Set([job.options.method, kept].filter(Boolean))].join(" → ");
}

function progress(current) {
  const { stage = "Starting", done, total } = current ?? {};
  const text = total ? `${stage}: ${done} of ${total}` : stage;
  const amount = total ? { max: total, value: done } : {};
  return [element("progress", { ariaLabel: text, ...amount }), element("p", {}, text)];
}

function buttons(job) {
  const action = (text, work) => actionButton(section, text, work);
  const succeeded = job.status === "succeeded";
  const delta = succeeded && job.delta;
  return [
    isActive(job) && action("Cancel", () => call("POST", `jobs/${job.id}/cancel`)),
    (succeeded || job.error?.type === "unusable_error") && action("Report", () => openReport(job.id)),
    delta && askButton(delta),
    delta && job.type === "refit" && promoteButton(delta, job.target && job.model),
    succeeded && job.type === "decide" && action("Download answers", (say) => downloadAnswers(job.id, say)),
    delta && action("Download delta", (say) => downloadDelta(delta, say)),
    succeeded && job.type === "export" && action("Download export", (say) => downloadExport(job.id, say)),
    needsTruncation(job) && action("Cut long contexts and run again", () => runTruncated(job)),
    renameButton(`jobs/${job.id}`, job.name),
    !isActive(job) && deleteButton(section, `jobs/${job.id}`, job.name || job.id),
  ];
}

const needsTruncation = ({ status, options, error }) =>
  status === "failed" && !options.truncate && !options.chunk && /\btruncate\b/.test(error?.message);

function runTruncated({ type, model, name, dataset, options, priority, timeout_seconds }) {
  return submitJob({ type, model, name, dataset, priority, timeout_seconds, options: { ...options, truncate: true } });
}
