// Asking for a key when the service wants one, and showing only what that key may do.

import { form } from "./actions.js";
import { get, key } from "./api.js";
import { hint, input, title } from "./controls.js";
import { $, element, patch } from "./dom.js";
import { may, state } from "./state.js";

const NEEDS = {
  decide: "Asking a model needs the decide scope.",
  jobs: "Making verifiers and seeing jobs needs the jobs scope.",
  review: "Reviewing needs the review scope.",
  admin: "Promoting and deleting need the admin scope.",
};

// Find out what the key may do. It stays null in `state` if the page is closed to that key.
export async function checkAccess() {
  const access = await get("access").catch((error) => (error.status === 401 ? null : Promise.reject(error)));
  state.access = access && Object.keys(NEEDS).some((scope) => access.scopes.includes(scope)) ? access : null;
  $("nav").hidden = !state.access;
  $("#forget").hidden = !state.access?.keys;
  if (!state.access) return patch($("#scopes"));
  for (const node of document.querySelectorAll("[data-scope]")) node.hidden = !may(node.dataset.scope);
  const missing = Object.keys(NEEDS).filter((scope) => !may(scope));
  const words = [access.name && `You are using the key of ${access.name}.`, missing.length > 0 && "The page shows only what this key may do."];
  patch($("#scopes"), [...words, ...missing.map((scope) => NEEDS[scope])].filter(Boolean).join(" "));
}

export function keyView() {
  const use = async (fields) => {
    key.set(fields.key.trim());
    await checkAccess();
    if (!state.access) throw new Error("The service does not know that key, or it may read only the metrics.");
  };
  const box = input("API key", "key", { type: "password", autocomplete: "off", required: true, autofocus: true, pattern: "\\s*[!-~]+\\s*" });
  const parts = [title("This service needs a key"), box, hint("It stays in this tab until you close it."), element("button", {}, "Use the key")];
  return { node: form({ class: "card narrow" }, use, parts) };
}

$("#forget").onclick = () => {
  key.set(null);
  location.reload();
};
