// Aliases: pointing one at a model, rolling it back, and its history.

import { openDialog, say } from "../actions.js";
import { json } from "../api.js";
import { button, buttons, check, details, hint, input, link, select } from "../controls.js";
import { element } from "../dom.js";
import { formatTime, joinParts, modelOptions, modelTitle, TERMS } from "../labels.js";
import { verifierAddress } from "../routes.js";
import { findAlias, findServed, may, servedOfKind, state } from "../state.js";
import { deleteButton } from "./dialogs.js";

export const aliasPath = (name) => `aliases/${encodeURIComponent(name)}`;
const NAME = /^[A-Za-z0-9][A-Za-z0-9._-]{0,63}(@[A-Za-z0-9][A-Za-z0-9._-]{0,63})?$/;
const NAME_RULE = "A name has letters, digits, dots, dashes and underscores, and at most one @, as in verifier@production.";
const KEEP = "\n";

// A move is conditional on what the dialog was opened on, so that it cannot undo someone else's move unnoticed.
export function promoteButton(target, suggested, kind) {
  if (!may("admin") || !findServed(target)) return null;
  const open = () => {
    const seen = new Map(state.aliases.map((alias) => [alias.name, alias.target]));
    const move = async ({ alias, note, fallback, force }) => {
      const name = alias.trim();
      if (!NAME.test(name)) throw new Error(NAME_RULE);
      const body = { target, expected: seen.get(name) ?? "", note: note.trim() || null, force: Boolean(force) };
      await json("PUT", aliasPath(name), { ...body, fallback: fallback === KEEP ? null : fallback });
      say(`${name} now points at ${modelTitle(target)}.`);
    };
    const others = modelOptions(servedOfKind("delta", "base").filter(({ id }) => id !== target));
    openDialog(
      `Promote ${modelTitle(target)}`,
      "Point the alias here",
      move,
      hint("Callers ask an alias by name, so you can replace the verifier behind it or roll it back."),
      seen.has(suggested) && element("p", {}, `${suggested} now points at ${modelTitle(seen.get(suggested))}. The refit's report compares the two.`),
      input("Alias", "alias", { required: true, list: "aliases", placeholder: "verifier@production", value: suggested, autocomplete: "off" }),
      element("datalist", { id: "aliases" }, [...seen.keys()].map((value) => element("option", { value }))),
      input("Note for its history", "note"),
      details("Options", select(TERMS.fallback, "fallback", [[KEEP, "The one that it has now, if any"], ["", "None"], ...others]), check(TERMS.force, "force")),
    );
  };
  return button("Promote", open, kind);
}

const describeMove = ({ version, rollback, moved_at, caller, note }) =>
  joinParts(`Version ${version}`, `${rollback ? "Rolled back" : "Moved"} ${formatTime(moved_at)}${caller ? ` by ${caller}` : ""}`, note);

// Return why the alias cannot be rolled back, or null if it can.
function rollbackObstacle({ name, rollback_target: target }) {
  if (!target) return "There is no earlier target to go back to.";
  return findServed(name) && !findServed(target) ? `It cannot go back to ${modelTitle(target)}, which is not being served.` : null;
}

function rollbackButton({ name, target, rollback_target }) {
  const rollBack = () => json("POST", `${aliasPath(name)}/rollback`, { expected: target });
  const text = `Its callers will be answered by ${modelTitle(rollback_target)} again, in place of ${modelTitle(target)}.`;
  return button("Roll back", () => openDialog(`Roll ${name} back?`, "Roll it back", rollBack, element("p", {}, text)));
}

// `history` is a page of the alias's moves. `isHere` says that the view is the alias's own.
export function aliasBlock(name, history, isHere) {
  const alias = findAlias(name);
  const obstacle = rollbackObstacle(alias);
  const moveRow = (move) => element("li", {}, link(modelTitle(move.target), verifierAddress(move.target)), element("small", {}, describeMove(move)));
  const moves = element("ol", { class: "history", "aria-label": `History of ${name}` }, history.data.map(moveRow));
  return element(
    "div",
    { class: "block", "data-key": name },
    element("h3", {}, isHere ? name : link(name, verifierAddress(name))),
    element("small", {}, describeMove(alias)),
    alias.fallback && element("p", {}, "Its abstentions go to ", link(modelTitle(alias.fallback), verifierAddress(alias.fallback)), "."),
    details("History", moves, history.has_more && hint(`These are the last ${history.data.length} moves.`)),
    may("admin") && obstacle && hint(obstacle),
    buttons(
      may("admin") && !obstacle && rollbackButton(alias),
      deleteButton(aliasPath(name), `the alias ${name}`, "Its callers will be refused, and its history goes with it. The verifier stays. So do its labels, which a new alias of this name gets.", isHere && "#/", "Delete the alias"),
    ),
  );
}
