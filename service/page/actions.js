// Running what the user asked for, once, and showing how it went.

import { button } from "./controls.js";
import { $, element, patch } from "./dom.js";
import { plain, TERMS } from "./labels.js";
import { requestRefresh } from "./state.js";

export const say = (text) => patch($("#notice"), text);

export function clearMessages() {
  say("");
  patch($("#failure"));
}

const running = new WeakSet();

// Run `work`, unless `owner` is at work already. A failure goes to `fail`, and the view is refreshed either way.
async function run(owner, work, fail) {
  if (running.has(owner)) return;
  running.add(owner);
  owner.ariaBusy = "true";
  clearMessages();
  try {
    await work();
  } catch (error) {
    say("");
    fail(error);
  }
  running.delete(owner);
  owner.ariaBusy = null;
  requestRefresh();
}

export const actionButton = (text, work, kind) =>
  button(text, (event) => run(event.currentTarget, work, (error) => patch($("#failure"), plain(error.message))), kind);

// Return a form. `work` gets its fields and the button that was pressed. An error stays until a field changes.
export function form(attributes, work, ...children) {
  const alert = element("div", { class: "error", role: "alert" });
  const node = element("form", attributes, children, alert);
  node.onsubmit = (event) => {
    event.preventDefault();
    const fields = Object.fromEntries(new FormData(node));
    patch(alert);
    run(node, () => work(fields, event.submitter), (error) => {
      patch(alert, element("p", {}, plain(error.message)), fixButtons(node, error));
      alert.scrollIntoView({ block: "nearest" });
    });
  };
  for (const type of ["input", "change"]) node.addEventListener(type, () => patch(alert));
  // The browser cannot show what is wrong with a field that is folded away.
  node.addEventListener("invalid", ({ target }) => unfold(target), { capture: true });
  return node;
}

// Return a button for each control of the form that an error names.
export function fixButtons(node, { message, param }) {
  const isNamed = (name) => param?.split(".").at(-1) === name || new RegExp(`\`${name}[:\`]`).test(message);
  const names = Object.keys(TERMS).filter((name) => isNamed(name) && node.elements[name]?.focus);
  return names.map((name) =>
    button(`Go to “${TERMS[name]}”`, () => {
      unfold(node.elements[name]);
      node.elements[name].focus();
    }),
  );
}

function unfold(control) {
  const folded = control.closest("details");
  if (folded) folded.open = true;
}

// Show a form in a modal dialog, which closes once `work` has succeeded.
export function openDialog(heading, confirmation, work, ...children) {
  const submit = async (fields) => {
    await work(fields);
    dialog.close();
  };
  const choices = [element("button", {}, confirmation), button("Cancel", () => dialog.close())];
  const content = form({}, submit, element("h2", {}, heading), children, element("div", { class: "buttons" }, choices));
  const dialog = element("dialog", { class: "card", "aria-label": heading, onclose: () => dialog.remove() }, content);
  document.body.append(dialog);
  dialog.showModal();
}

// A quick action ends between the two clicks of a double click, so the second click would run it again.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
