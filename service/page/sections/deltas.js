// The list of deltas, with what can be done with each.

import { actionButton, deleteButton } from "../actions.js";
import { exportButton, isExportable } from "../dialogs/export.js";
import { renameButton } from "../dialogs/rename.js";
import { $, element, showList } from "../dom.js";
import { downloadDelta } from "../download.js";
import { deltaTitle, fileNames, formatTime, joinParts } from "../labels.js";
import { pagedLoader } from "../paging.js";
import { isServed, state } from "../state.js";
import { promoteButton } from "./aliases.js";
import { askButton } from "./ask.js";

export const scope = "jobs";
const section = $("#deltas");
const loadDeltas = pagedLoader("deltas", $(".more", section), 30);

export async function load() {
  state.deltas = await loadDeltas();
}

export function render() {
  showList($("ul", section), state.deltas, (delta) => ({ text: describe(delta), buttons: buttons(delta) }));
}

function describe(delta) {
  const aliases = state.aliases.filter((alias) => alias.target === delta.id);
  const badges = aliases.flatMap(({ name }) => [" ", element("span", { className: "status running" }, name)]);
  return [
    element("h3", {}, deltaTitle(delta), ...badges),
    delta.summary && element("p", {}, delta.summary),
    element("small", {}, joinParts(delta.name && fileNames(delta), delta.method, delta.base)),
    element("small", {}, joinParts(formatTime(delta.created_at), delta.id)),
    !isServed(delta.id) && element("small", {}, "It is not being served. That needs its base to be loaded here."),
    delta.type !== "predicate" && element("small", {}, joinParts(`A ${delta.type}`, delta.values.slice(0, 12).join(", "))),
  ];
}

function buttons(delta) {
  return [
    askButton(delta.id),
    promoteButton(delta.id),
    actionButton(section, "Download", (say) => downloadDelta(delta.id, say)),
    isExportable(delta) && exportButton(delta),
    renameButton(`deltas/${delta.id}`, delta.name),
    deleteButton(section, `deltas/${delta.id}`, deltaTitle(delta)),
  ];
}
