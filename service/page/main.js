// Keeping the page current, and asking for a key when the service wants one.

import { key } from "./api.js";
import { $, onSubmit } from "./dom.js";
import { refreshJobs } from "./jobs.js";
import { refreshAliases, refreshModels } from "./models.js";

const BUSY_MS = 700;
const IDLE_MS = 5000;
let timer;
let lastRefresh = Promise.resolve();

async function refresh() {
  clearTimeout(timer);
  const [jobs] = await Promise.allSettled([refreshJobs()]); // first, so that a finished job's delta is listed below
  const [models, aliases] = await Promise.allSettled([refreshModels(), refreshAliases()]);
  const locked = aliases.reason?.status === 401;
  const opening = locked && $("#key").hidden;
  [$("#key").hidden, $("main").hidden, $("#forget").hidden] = [!locked, locked, locked || !key.get()];
  if (opening) $("#key input").focus();
  if (locked) $("#key .error").textContent = key.get() ? "The service does not know that key." : "";
  const errors = new Set(locked ? [] : [jobs, models, aliases].map((result) => result.reason?.message).filter(Boolean));
  const message = [...errors].join(" ");
  if ($("#trouble").textContent !== message) $("#trouble").textContent = message;
  if (!locked && !document.hidden) timer = setTimeout(queueRefresh, jobs.value ? BUSY_MS : IDLE_MS);
}

const queueRefresh = () => (lastRefresh = lastRefresh.then(refresh));

onSubmit($("#key"), (fields) => {
  key.set(fields.key.trim());
  $("#key").reset();
});
$("#forget").onclick = () => {
  key.set(null);
  location.reload();
};
document.addEventListener("changed", queueRefresh);
document.addEventListener("visibilitychange", queueRefresh);
queueRefresh();
