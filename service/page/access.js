// Asking for a key when the service wants one, and showing only what that key may do.

import { onSubmit } from "./actions.js";
import { json, key } from "./api.js";
import { $, setText } from "./dom.js";
import { may, state } from "./state.js";

const form = $("#key");
const NEEDS = {
  decide: "Asking a model needs a key with the decide scope.",
  jobs: "Aligning, and seeing jobs and deltas, needs a key with the jobs scope.",
  review: "Reviewing decisions needs a key with the review scope.",
  admin: "Moving an alias or deleting needs a key with the admin scope.",
};

// Find out what the key may do, and return whether the page is open to it.
export async function checkAccess() {
  try {
    state.access = await json("GET", "access");
  } catch (error) {
    if (error.status !== 401) throw error;
    state.access = null;
  }
  const onlyMetrics = String(state.access?.scopes) === "metrics";
  if (onlyMetrics) state.access = null;
  if (state.access) showScopes();
  else askForKey(onlyMetrics ? "That key may read only the metrics." : "The service does not know that key.");
  $("#forget").hidden = !state.access?.keys;
  return Boolean(state.access);
}

function askForKey(fault) {
  setText($("[role=alert]", form), key.get() ? fault : "");
  setText($("#scopes"), "");
  form.hidden = false;
  form.elements.key.focus();
}

// An element with `data-scope` is shown only to a key that has that scope.
function showScopes() {
  form.hidden = true;
  for (const node of document.querySelectorAll("[data-scope]")) node.hidden = !may(node.dataset.scope);
  const missing = Object.keys(NEEDS).filter((scope) => !may(scope));
  const notice = ["The page shows only what this key may do.", ...missing.map((scope) => NEEDS[scope])];
  setText($("#scopes"), missing.length ? notice.join(" ") : "");
}

onSubmit(form, (fields) => {
  key.set(fields.key.trim());
  form.reset();
});

$("#forget").onclick = () => {
  key.set(null);
  location.reload();
};
