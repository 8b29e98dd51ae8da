// The list of jobs, a page at a time.

import { get } from "../api.js";
import { buttons, card, emptyState, hint, link, table, title } from "../controls.js";
import { element, patch, slot } from "../dom.js";
import { capitalise, formatTime, jobKind, jobTitle, joinParts, modelTitle, plain } from "../labels.js";
import { jobProgress, statusBadge } from "../parts/job_status.js";
import { address, currentRoute, jobAddress } from "../routes.js";
import { isActive } from "../state.js";

const PAGE = 30;
const STATUSES = ["", "running", "queued", "succeeded", "failed"];

export function jobsView() {
  const list = slot();

  async function refresh() {
    const { status = "", after } = currentRoute().query;
    const { data, has_more } = await get("jobs", { limit: PAGE, status, after });
    const filter = (one) => element("a", { href: address(["jobs"], { status: one }), "aria-current": one === status && "true" }, capitalise(one || "all"));
    const paging = buttons(
      after && link("Newest", address(["jobs"], { status }), "button quiet"),
      has_more && link("Older", address(["jobs"], { status, after: data.at(-1).id }), "button quiet"),
    );
    const jobs = data.length ? table("Jobs", ["Job", "Status", "Result", "Started"], data.map(row)) : hint("There is no such job.");
    const none = emptyState("No jobs yet", "Making a verifier, answering a file and exporting all run as jobs.", link("Make a verifier", "#/new", "button"));
    patch(list, data.length || status || after ? card(null, element("div", { class: "tabs" }, STATUSES.map(filter)), jobs, paging) : none);
    return data.some(isActive);
  }

  return { node: element("div", { class: "stack" }, title("Jobs"), list), refresh, followsQuery: true };
}

const MAX_ERROR = 160;

function row(job) {
  const about = joinParts(job.name && jobKind(job), !["refit", "export"].includes(job.type) && modelTitle(job.model));
  const error = job.error && plain(job.error.message);
  const outcome = jobProgress(job) ?? (error ? error.slice(0, MAX_ERROR) + "…".repeat(error.length > MAX_ERROR) : plain(job.summary ?? "–"));
  const name = [link(jobTitle(job), jobAddress(job.id)), element("small", {}, about)];
  return { key: job.id, cells: [name, statusBadge(job), outcome, [formatTime(job.created_at), job.caller && element("small", {}, `by ${job.caller}`)]] };
}
