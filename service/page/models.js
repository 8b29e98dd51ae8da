// The served models, and the aliases that point at them.

import { json } from "./api.js";
import { setModels } from "./ask.js";
import { $, runAction, button, element, onSubmit, showList, showOptions, formatTime } from "./dom.js";

const form = $("#promote");
const path = (name) => `aliases/${encodeURIComponent(name)}`;
let aliases = [];

export async function refreshModels() {
  const { data: served } = await json("GET", "models");
  const targets = served.filter((model) => model.kind !== "alias");
  const bases = served.filter((model) => model.kind === "base").map((model) => model.id);
  showList($("#models ul"), targets, modelRow);
  showOptions(form.elements.target, [...targets.filter((model) => model.delta).map((model) => model.id), ...bases]);
  if (!$("#bases").options.length) $("#align").elements.model.value ||= bases[0] ?? "";
  showOptions($("#bases"), bases);
  setModels(served);
}

export async function refreshAliases() {
  aliases = (await json("GET", "aliases")).data;
  showList($("#aliases ul"), aliases, aliasRow);
  showOptions($("#names"), aliases.map((alias) => alias.name));
}

function modelRow({ id, base, delta, created }) {
  return [element("div", {}, id, element("small", {}, delta ? `Delta of ${base} · ${formatTime(created)}` : "Base"))];
}

function aliasRow({ name, target, previous, version, rollback, moved_at }) {
  const rollBack = () => confirm(`Roll ${name} back?`) && json("POST", `${path(name)}/rollback`, { expected: target });
  const moved = `${rollback ? "Rolled back" : "Moved"} ${formatTime(moved_at)} · version ${version}`;
  return [
    element("div", {}, element("b", {}, name), element("p", {}, `→ ${target}`), element("small", {}, moved)),
    previous && button("Roll back", () => runAction(form, rollBack)),
  ];
}

// The move is conditional on what the page shows, so that it cannot undo someone else's move unnoticed.
onSubmit(form, ({ alias, target }) => {
  const expected = aliases.find((entry) => entry.name === alias.trim())?.target ?? "";
  return json("PUT", path(alias.trim()), { target, expected });
});
