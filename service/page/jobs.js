// Submitting jobs, watching them, and opening their reports.

import { call, json } from "./api.js";
import { selectModel } from "./ask.js";
import { $, runAction, button, element, onSubmit, showList, formatTime } from "./dom.js";

const section = $("#jobs");
const outcomes = new Map(); // a list of jobs has no results, so each alignment's is fetched once
const isOpen = (job) => ["queued", "running"].includes(job.status);
let pageSize = 10;

// Refresh the list of jobs, and return whether any job is still under way.
export async function refreshJobs() {
  const page = await json("GET", `jobs?limit=${pageSize}`);
  const fresh = page.data.filter((job) => job.type === "align" && job.status === "succeeded" && !outcomes.has(job.id));
  for (const { id, result } of await Promise.all(fresh.map((job) => json("GET", `jobs/${job.id}`)))) {
    outcomes.set(id, { delta: result.delta, summary: result.evaluation.summary, method: result.method });
  }
  showList($("ul", section), page.data, row);
  $("#older").hidden = !page.has_more || pageSize >= 1000;
  return page.data.some(isOpen);
}

function row(job) {
  const { progress, error } = job;
  const outcome = outcomes.get(job.id);
  const action = (text, work) => button(text, () => runAction(section, work));
  const running = job.status === "running";
  const stage = progress?.total ? `${progress.stage}: ${progress.done} of ${progress.total}` : progress?.stage;
  const amount = progress?.total ? { max: progress.total, value: progress.done } : {};
  return [
    element(
      "div",
      {},
      element("b", {}, job.type),
      ` ${job.model} · `,
      element("span", { className: job.status }, job.status),
      running && element("progress", { ariaLabel: stage ?? "Starting", ...amount }),
      running && element("p", {}, stage ?? "Starting"),
      error && element("p", { className: "failed" }, error.message),
      outcome && element("p", {}, outcome.summary),
      element("small", {}, [formatTime(job.created_at), job.id, outcome?.method, outcome?.delta].filter(Boolean).join(" · ")),
    ),
    isOpen(job) && action("Cancel", () => call("POST", `jobs/${job.id}/cancel`)),
    job.status === "succeeded" && action("Report", () => openReport(job.id)),
    outcome && action("Ask it", () => selectModel(outcome.delta)),
  ];
}

async function openReport(id) {
  const report = await (await call("GET", `jobs/${id}/report`)).text();
  const link = $("#report a");
  URL.revokeObjectURL(link.href);
  Object.assign(link, { href: URL.createObjectURL(new Blob([report], { type: "text/html" })), download: `${id}.html` });
  $("#report").showModal();
  $("#report iframe").srcdoc = report;
}

$("#older").onclick = () => runAction(section, () => (pageSize = Math.min(pageSize * 3, 1000)));

onSubmit($("#align"), async ({ model, file, method, outOfDomain, minutes, limit, columns, encoding }, submitter) => {
  const status = $("#align [role=status]");
  const type = submitter?.value ?? "align";
  const fit = { method, out_of_domain: outOfDomain || null, time_limit: (method === "auto" && 60 * minutes) || null };
  const options = { limit: Number(limit) || null, ...(type === "align" ? fit : {}) };
  let dataset = null;
  try {
    if (file.name) {
      status.textContent = `Uploading ${file.name}…`;
      const upload = new FormData();
      upload.append("file", file);
      if (columns.trim()) upload.append("columns", columns);
      if (encoding.trim()) upload.append("encoding", encoding.trim());
      dataset = await json("POST", "datasets", upload);
    }
    await json("POST", "jobs", { type, model: model.trim(), dataset: dataset?.id, options });
  } finally {
    status.textContent = "";
  }
  const notes = dataset ? [`${dataset.name} has ${dataset.rows} rows.`, ...dataset.warnings] : [];
  status.textContent = [...notes, "The job is in the list below."].join(" ");
});
