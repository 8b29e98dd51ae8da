// Labelling logged decisions one at a time, from the keyboard. The model's answer is shown only afterwards.

import { get, json } from "../api.js";
import { badge, button, buttons, card, emptyState, hint, link, table, title } from "../controls.js";
import { element, patch, slot } from "../dom.js";
import { capitalise, modelTitle, plain } from "../labels.js";
import { refitButton } from "../parts/dialogs.js";
import { canRefit, describeLabels } from "../parts/traffic.js";
import { reviewAddress, verifierAddress } from "../routes.js";
import { findAlias, findDelta, findServed, requestRefresh } from "../state.js";

const MOST = 200;
const AHEAD = 12;
const SECONDS = 15;
const WHY = {
  random: "It was drawn at random. Label it even if it is easy, since estimates rest on these.",
  abstained: "The model abstained.",
  out_of_domain: "It is unlike the training rows.",
  near_call: "It is among the model's closest calls.",
};
const LETTERS = "abcdefghijklmnopqrtvwxyz"; // S and U are taken

// The name outlasts a reload, so that this tab is given its own items again.
function reviewer() {
  if (!sessionStorage.getItem("reviewer")) sessionStorage.setItem("reviewer", crypto.getRandomValues(new Uint32Array(2)).join("-"));
  return sessionStorage.getItem("reviewer");
}

export function reviewListView() {
  const list = slot();
  const row = (one) => ({ key: one.model, cells: [[link(modelTitle(one.model), reviewAddress(one.model)), one.drifted && badge("drift", "bad")], describeLabels(one)] });

  async function refresh() {
    const { data } = await get("drift", { days: 30 });
    const none = emptyState("Nothing to review yet", "Once a verifier has answered its callers, you can check its decisions here and refit it to your labels.", link("Go to the verifiers", "#/", "button"));
    patch(list, data.length ? card(null, table("Names with traffic", ["Review the decisions of", "Labels"], data.map(row))) : none);
  }

  return { node: element("div", { class: "stack" }, title("Review"), list), refresh };
}

// Return the keys of some options. They have one length, so that none is the start of another.
// An option that begins with a number never has another number as its key.
function keysOf(options) {
  const numbers = options.map((option) => /^\d{1,3}(?![.,]?\d)/.exec(option)?.[0]);
  const padded = (keys) => keys.map((key) => key.padStart(Math.max(...keys.map((one) => one.length)), "0"));
  if (numbers.every(Boolean) && new Set(numbers.map(Number)).size === options.length) return padded(numbers);
  if (!options.some((option) => /\d/.test(option))) return padded(options.map((_, index) => String(index + 1)));
  const pair = (index) => LETTERS[Math.floor(index / LETTERS.length)] + LETTERS[index % LETTERS.length];
  return options.map((_, index) => (options.length > LETTERS.length ? pair(index) : LETTERS[index]));
}

function answersTo({ choices, levels, descriptions }) {
  // Descriptions are in the order of the options as they were sent.
  const options = choices.length ? choices : levels;
  if (!options.length) return [{ key: "y", text: "Yes", label: true }, { key: "n", text: "No", label: false }];
  return keysOf(options).map((key, index) => ({ key, text: options[index], label: options[index], description: descriptions[index] }));
}

export function reviewView({ parts: [, model] }) {
  const [progress, item, choices] = [slot(), slot(), slot()];
  const status = element("p", { class: "hint", role: "status" });
  const alert = element("div", { class: "error", role: "alert" });
  const waiting = [];
  const done = []; // what was labelled or skipped, for Undo
  let [logging, isBusy, typed, hasBegun] = [null, false, "", false];

  // Run one action, and then show the next item. A key that is pressed meanwhile does nothing.
  async function step(action, doing) {
    if (isBusy) return;
    node.ariaBusy = isBusy = true;
    patch(alert);
    patch(status, doing);
    const before = waiting[0];
    try {
      patch(status, await action());
      if (!waiting.length) await fetchMore();
    } catch (error) {
      if (status.textContent === doing) patch(status, doing === "Saving…" && "That was not saved.");
      patch(alert, element("p", {}, plain(error.message)), !waiting.length && button("Try again", load));
    }
    node.ariaBusy = isBusy = false;
    show(before !== waiting[0]);
  }

  async function fetchMore() {
    logging = null;
    const skipped = new Set(done.filter((one) => one.isSkipped).map((one) => one.decision.decision_id));
    const page = await get("reviews", { model, reviewer: reviewer(), limit: Math.min(AHEAD + 3 * skipped.size, MOST) }, SECONDS);
    waiting.push(...page.data.filter((one) => !skipped.has(one.decision_id)));
    logging = page.logging;
  }

  const send = (decision, label) => json("POST", "feedback", { decision_id: decision.decision_id, label }, { seconds: SECONDS });
  const tally = () => `${done.filter((one) => !one.isSkipped).length} labelled here.`;
  const load = () => step(() => "", "Loading…");

  const giveLabel = (label) =>
    step(async () => {
      const { correct } = await send(waiting[0], label);
      done.push({ decision: waiting.shift() });
      requestRefresh();
      return `${tally()} The model ${correct ? "agreed" : "disagreed"} with the last one.`;
    }, "Saving…");

  const skip = () =>
    step(() => {
      if (waiting.length) done.push({ decision: waiting.shift(), isSkipped: true });
      return tally();
    }, "");

  const undo = () =>
    step(async () => {
      const last = done.at(-1);
      if (last && !last.isSkipped) await send(last.decision, null);
      if (last) waiting.unshift(done.pop().decision);
      requestRefresh();
      return tally();
    }, "Saving…");

  function show(isNew) {
    const [next] = waiting;
    const isKnown = done.length > 0 || findAlias(model) || findDelta(model) || findServed(model);
    const nothing = { true: isKnown ? "Nothing is left to review." : "There is no such verifier. It may have been deleted.", false: "Nothing is logged. Whoever runs the service can turn the log on, with NASA_DECISION_LOG=1." };
    const choice = ({ key, text, label, description }) =>
      element("button", { type: "button", class: "quiet choice", onclick: () => giveLabel(label) }, element("kbd", {}, key.toUpperCase()), " ", element("span", {}, text, description && element("small", {}, description)));
    patch(item, next ? texts(next) : element("p", {}, nothing[logging]));
    patch(choices, next && element("div", { class: "buttons labels" }, answersTo(next.item).map(choice)));
    typed = "";
    if (isNew && scrollY > 0) scrollTo(0, 0);
  }

  // The keys are read on the document, so they work wherever the focus has gone.
  function onKey({ key, repeat, ctrlKey, metaKey, altKey }) {
    if (repeat || ctrlKey || metaKey || altKey || key.length > 1 || !node.isConnected || document.querySelector("dialog")) return;
    const answers = waiting[0] ? answersTo(waiting[0].item) : [];
    const pressed = key.toLowerCase();
    typed = answers.some((one) => one.key.startsWith(typed + pressed)) ? typed + pressed : "";
    const answer = answers.find((one) => one.key === typed);
    if (answer) giveLabel(answer.label);
    else if (typed) patch(status, `You have typed ${typed.toUpperCase()}.`);
    else if (pressed === "s") skip();
    else if (pressed === "u") undo();
    if (answer) typed = "";
  }

  async function refresh() {
    if (!hasBegun) load();
    hasBegun = true;
    const [drift] = (await get("drift", { model })).data;
    patch(progress, element("div", { class: "head" }, hint(drift && describeLabels(drift)), buttons(drift && canRefit(drift) && refitButton(drift), link("Open the verifier", verifierAddress(model), "button quiet"))));
  }

  const controls = element("div", { class: "controls" }, choices, alert, element("div", { class: "head" }, status, buttons(button("Skip (S)", skip), button("Undo (U)", undo))));
  const node = element("div", { class: "stack review" }, title(`Review ${modelTitle(model)}`), progress, card(null, element("div", { class: "item", "aria-live": "polite" }, item), controls));
  document.addEventListener("keydown", onKey);
  return { node, refresh, close: () => document.removeEventListener("keydown", onKey) };
}

function texts({ item: { fields, context, question, candidate }, reason, shortening }) {
  const shown = Object.keys(fields).length ? fields : { context, question, "answer to verify": candidate };
  return [
    Object.entries(shown).map(([name, text]) => text && [element("small", {}, capitalise(name)), element("blockquote", {}, text)]),
    hint(WHY[reason], shortening === "cut" && " The model read only the start of this text."),
  ];
}
