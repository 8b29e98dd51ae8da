// Keeping what was filled in on a form that starts a job. A file stays in this tab's memory, and is stored nowhere.

import { address, currentRoute, go } from "./routes.js";

let draft; // the form that started the last job

// Go to the job that `view` started. Back then leads to the same form, with its file and its corrections.
export function leaveFor(view, job, destination) {
  const { parts, query } = currentRoute();
  draft = { view, job: job.id, address: address(parts, { ...query, after: job.id }) };
  history.replaceState(null, "", draft.address);
  go(destination);
}

export const draftView = ({ query }) => (query.after && query.after === draft?.job ? draft.view : null);

export const draftAddress = (job) => (job.id === draft?.job ? draft.address : null);
