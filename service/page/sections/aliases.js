// The aliases: their history, and moving them forward and back.

import { actionButton, onSubmit } from "../actions.js";
import { json } from "../api.js";
import { $, button, element, showList, showOptions, showSuggestions } from "../dom.js";
import { formatTime, joinParts, modelLabel } from "../labels.js";
import { isServed, may, requestRefresh, state } from "../state.js";

const list = $("#alias-list");
const form = $("#promote");
const histories = new Map(); // the page of moves of each alias whose history is open, or null until it has loaded
const path = (name) => `aliases/${encodeURIComponent(name)}`;

export async function load() {
  state.aliases = (await json("GET", "aliases")).data;
  for (const { name } of state.aliases.filter((alias) => histories.has(alias.name))) {
    const page = await json("GET", `${path(name)}/history`);
    if (histories.has(name)) histories.set(name, page);
  }
}

export function render() {
  showList($("ul", list), state.aliases, (alias) => ({ text: describe(alias), buttons: buttons(alias) }));
  showSuggestions($("#names"), state.aliases.map((alias) => alias.name));
  const targets = ["delta", "base"].flatMap((kind) => state.models.filter((model) => model.kind === kind));
  showOptions(form.elements.target, targets.map(({ id }) => [id, modelLabel(id)]));
  const fallbacks = [["", "the one that it has now, if any"], ["@none", "none"], ...targets.map(({ id }) => [id, modelLabel(id)])];
  showOptions(form.elements.fallback, fallbacks);
}

// Return a button that selects `target`, and any `alias`, in the form, or null if no alias can be moved there.
export function promoteButton(target, alias) {
  if (!may("admin") || !isServed(target)) return null;
  return button("Promote", () => {
    form.elements.target.value = target;
    if (alias) form.elements.alias.value = alias;
    form.elements.alias.focus();
  });
}

const describeMove = ({ version, rollback, moved_at, caller, note }) =>
  joinParts(`Version ${version}`, `${rollback ? "Rolled back" : "Moved"} ${formatTime(moved_at)}`, caller && `by ${caller}`, note);

// Return why the alias cannot be rolled back, or null if it can.
function rollbackObstacle({ name, rollback_target: target }) {
  if (!target) return "There is no earlier target that it can go back to.";
  const loaded = state.models.some((model) => [model.id, model.source].includes(target));
  return isServed(name) && !loaded ? `It cannot go back to ${modelLabel(target)}, which is not being served.` : null;
}

function describe(alias) {
  const obstacle = rollbackObstacle(alias);
  const history = histories.get(alias.name);
  const moveRow = (move) => element("li", {}, modelLabel(move.target), element("small", {}, describeMove(move)));
  return [
    element("h3", {}, alias.name),
    element("p", {}, `→ ${modelLabel(alias.target)}`),
    alias.fallback && element("p", {}, `Its abstentions go to ${modelLabel(alias.fallback)}.`),
    element("small", {}, describeMove(alias)),
    obstacle && element("small", {}, obstacle),
    history && element("ol", { ariaLabel: `History of ${alias.name}` }, ...history.data.map(moveRow)),
    history?.has_more && element("small", {}, `These are the last ${history.data.length} moves.`),
  ];
}

function buttons(alias) {
  return [
    button(histories.has(alias.name) ? "Hide history" : "History", () => toggleHistory(alias.name)),
    may("admin") && !rollbackObstacle(alias) && actionButton(list, "Roll back", () => rollBack(alias)),
  ];
}

function toggleHistory(name) {
  if (!histories.delete(name)) histories.set(name, null);
  requestRefresh();
}

// A move or a rollback is conditional on what the page shows, so that it cannot undo someone else's move unnoticed.
async function rollBack({ name, target, rollback_target }) {
  if (!confirm(`Roll ${name} back to ${modelLabel(rollback_target)}?`)) return;
  await json("POST", `${path(name)}/rollback`, { expected: target });
}

onSubmit(form, async ({ alias, target, fallback }, { say }) => {
  const name = alias.trim();
  const expected = state.aliases.find((entry) => entry.name === name)?.target ?? "";
  await json("PUT", path(name), { target, expected, fallback: fallback === "@none" ? "" : fallback || null });
  if (expected === target && !fallback) say(`${name} already points there.`);
});
