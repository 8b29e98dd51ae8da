// Keeping the page current, and asking for a key when the service wants one.

import { key } from "./api.js";
import { $, onSubmit } from "./dom.js";
import { refreshJobs } from "./jobs.js";
import { refreshAliases, refreshModels } from "./models.js";

const BUSY_MS = 700;
const IDLE_MS = 5000;
let timer;
let turn = Promise.resolve();

async function refresh() {
  clearTimeout(timer);
  const [jobs] = await Promise.allSettled([refreshJobs()]); // first, so that a finished job's delta is listed below
  const [models, aliases] = await Promise.allSettled([refreshModels(), refreshAliases()]);
  const locked = aliases.reason?.status === 401;
  const opening = locked && $("#key").hidden;
  [$("#key").hidden, $("main").hidden, $("#forget").hidden] = [!locked, locked, locked || !key.get()];
  if (opening) $("#key input").focus();
  if (locked) $("#key .error").textContent = key.get() ? "The service does not know that key." : "";
  const faults = new Set(locked ? [] : [jobs, models, aliases].map((part) => part.reason?.message).filter(Boolean));
  const trouble = [...faults].join(" ");
  if ($("#trouble").textContent !== trouble) $("#trouble").textContent = trouble;
  if (!locked && !document.hidden) timer = setTimeout(again, jobs.value ? BUSY_MS : IDLE_MS);
}

const again = () => (turn = turn.then(refresh));

onSubmit($("#key"), (fields) => {
  key.set(fields.key.trim());
  $("#key").reset();
});
$("#forget").onclick = () => {
  key.set(null);
  location.reload();
};
document.addEventListener("changed", again);
document.addEventListener("visibilitychange", again);
again();
