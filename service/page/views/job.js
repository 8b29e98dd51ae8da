// One job: how far it is, what can be done with it, and its report or its rows.

import { actionButton } from "../actions.js";
import { call, getIfThere } from "../api.js";
import { buttons, hint, link, title } from "../controls.js";
import { element, patch, slot } from "../dom.js";
import { download } from "../download.js";
import { draftAddress } from "../drafts.js";
import { formatTime, jobKind, jobTitle, joinParts, modelTitle, plain } from "../labels.js";
import { promoteButton } from "../parts/aliases.js";
import { deleteButton, renameButton } from "../parts/dialogs.js";
import { jobProgress, statusBadge } from "../parts/job_status.js";
import { rowsTable } from "../parts/rows_table.js";
import { go, jobAddress, verifierAddress } from "../routes.js";
import { findDelta, isActive, loadState } from "../state.js";
import { submitJob } from "../submit.js";

export function jobView({ parts: [, id, wantedTab] }) {
  const path = `jobs/${encodeURIComponent(id)}`;
  const [head, body] = [slot(), slot()];
  let content;

  async function refresh() {
    const job = await getIfThere(path, { result: false });
    if (!job) {
      body.replaceChildren();
      return patch(head, title("There is no such job"), hint("It may have been deleted, or need the review scope. ", link("Go to the jobs.", "#/jobs")));
    }
    if (job.delta && !content) await loadState(); // the delta may be newer than the lists
    const hasResult = job.status === "succeeded" || job.error?.type === "unusable_error";
    const tabs = !hasResult ? [] : job.type === "export" ? ["report"] : job.type === "decide" ? ["rows", "report"] : ["report", "rows"];
    const tab = tabs.includes(wantedTab) ? wantedTab : tabs[0];
    const tabLink = (name) => element("a", { href: jobAddress(id, name), "aria-current": name === tab && "page" }, name === "rows" ? "Rows" : "Report");
    patch(head, heading(job, path, hasResult), tabs.length > 1 && element("nav", { class: "tabs", "aria-label": "Results" }, tabs.map(tabLink)));
    if (tab && !content) {
      content = tab === "rows" ? rowsTable(id) : reportFrame(path);
      body.append(content.node);
    }
    return (await content?.refresh(job)) || isActive(job);
  }

  return { node: element("div", { class: "stack" }, head, body), refresh, close: () => content?.close?.(), followsQuery: true };
}

function heading(job, path, hasResult) {
  const made = findDelta(job.delta);
  const name = jobTitle(job);
  const isDone = job.status === "succeeded";
  const modelLink = (model) => link(modelTitle(model), verifierAddress(model));
  const compared = job.target ?? job.model;
  return element(
    "div",
    {},
    title(name, statusBadge(job)),
    hint(joinParts(job.name && jobKind(job), !["refit", "export"].includes(job.type) && modelTitle(job.model), formatTime(job.created_at), job.caller && `by ${job.caller}`)),
    jobProgress(job),
    job.error && element("p", { class: isActive(job) ? "warning" : "error" }, plain(job.error.message)),
    job.summary && element("p", {}, plain(job.summary)),
    isDone && job.type === "refit" && element("p", {}, "It was compared with ", modelLink(compared), "."),
    job.delta && !made && hint("The verifier that it made has been deleted."),
    buttons(
      made && link("Open the verifier", verifierAddress(made.id), "button"),
      made && job.type === "refit" && promoteButton(made.id, job.target && job.model),
      isDone && job.type === "decide" && actionButton("Download the answers", () => download(`${path}/content`, name), ""),
      isDone && job.type === "export" && actionButton("Download the export", () => download(`${path}/content`, name), ""),
      hasResult && actionButton("Download the report", () => download(`${path}/report`, name, "html")),
      needsTruncation(job) && actionButton("Cut long texts and run again", () => runTruncated(job), ""),
      !isDone && !isActive(job) && draftAddress(job) && link("Change it and try again", draftAddress(job), "button quiet"),
      isActive(job) && actionButton("Cancel", () => call("POST", `${path}/cancel`)),
      renameButton(path, name, job.name),
      !isActive(job) && deleteButton(path, name, "Its report, rows and files go with it. A verifier that it made stays.", "#/jobs"),
    ),
  );
}

const needsTruncation = ({ status, options, error }) =>
  status === "failed" && !options.truncate && !options.chunk && /\btruncate\b/.test(error?.message);

async function runTruncated({ type, model, name, dataset, options, priority, timeout_seconds }) {
  const job = await submitJob({ type, model, name, dataset, priority, timeout_seconds, options: { ...options, truncate: true } });
  go(jobAddress(job.id));
}

// The report may run no script. Its frame grows with it, so that the page has one scroll bar.
function reportFrame(path) {
  const frame = element("iframe", { title: "Report", sandbox: "allow-same-origin", hidden: true });
  const message = hint("Loading the report…");
  const observer = new ResizeObserver(([{ target }]) =>
    requestAnimationFrame(() => (frame.style.height = `${Math.ceil(target.getBoundingClientRect().height) + 2}px`)),
  );
  frame.onload = () => observer.observe(frame.contentDocument.documentElement);
  let loading;

  // A large report takes a while, which the view does not wait for.
  function refresh() {
    loading ??= call("GET", `${path}/report`)
      .then((response) => response.text())
      .then((text) => {
        Object.assign(frame, { srcdoc: text, hidden: false });
        message.remove();
      })
      .catch((error) => {
        patch(message, plain(error.message));
        loading = null;
      });
  }

  return { node: element("div", {}, message, frame), refresh, close: () => observer.disconnect() };
}
