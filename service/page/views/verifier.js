// One verifier on one screen. An alias is shown as what it points at, and a base without a verdict.

import { actionButton } from "../actions.js";
import { get, getIfThere } from "../api.js";
import { badge, buttons, card, emptyState, hint, link, select, title } from "../controls.js";
import { element, patch, slot } from "../dom.js";
import { download } from "../download.js";
import { fileNames, formatTime, joinParts, modelTitle } from "../labels.js";
import { aliasBlock, aliasPath, promoteButton } from "../parts/aliases.js";
import { askCards } from "../parts/ask.js";
import { deleteButton, exportButton, renameButton } from "../parts/dialogs.js";
import { trafficBlock } from "../parts/traffic.js";
import { headsCard, verdictCard } from "../parts/verdict.js";
import { address, verifierAddress } from "../routes.js";
import { findAlias, findDelta, findServed, may, requestRefresh, state } from "../state.js";

const PERIODS = [["1", "The last day"], ["7", "The last week"], ["30", "The last 30 days"]];

export function verifierView({ parts: [, name] }) {
  const [head, verdict, heads, asking, traffic, aliases] = Array.from({ length: 6 }, slot);
  const period = select("Period", "days", PERIODS, "1", { onchange: requestRefresh });
  const trafficCard = element("section", { class: "card" }, element("div", { class: "head" }, element("h2", {}, "Traffic"), period), traffic);
  const column = (...parts) => element("div", { class: "stack" }, parts);
  const body = column(element("div", { class: "columns" }, column(verdict, aliases), column(asking)), trafficCard, heads);
  let made = {}; // what the job that made the target says, which never changes
  let askedShape;

  async function refresh() {
    const target = findAlias(name)?.target ?? name;
    const [delta, served] = [findDelta(target), findServed(name)];
    body.hidden = !(delta || served || findAlias(name));
    if (body.hidden) return patch(head, title("There is no such verifier"), hint("It may have been deleted. ", link("Go to the verifiers.", "#/")));

    const own = findAlias(name) ? [name] : state.aliases.filter((alias) => [name, served?.source].includes(alias.target)).map((alias) => alias.name);
    const [histories, drifts, maker] = await Promise.all([
      Promise.all(own.map((alias) => getIfThere(`${aliasPath(alias)}/history`))),
      Promise.all([...new Set([...own, name])].map((model) => get("drift", { model, days: period.control.value }))),
      made.target === target ? made : loadMaker(target, delta),
    ]);
    made = maker;
    const stored = own.filter((alias, index) => histories[index] && findAlias(alias));
    const historyOf = (alias) => histories[own.indexOf(alias)];

    patch(head, heading(name, target, delta, made.job));
    patch(verdict, delta ? verdictCard(delta, made.job) : served?.kind === "base" && may("jobs") && nextStep(name));
    patch(heads, delta && headsCard(delta, made.job));
    patch(aliases, card("Aliases", stored.map((alias) => aliasBlock(alias, historyOf(alias), alias === name)), !stored.length && hint("No alias points here. Promote it to give callers a name that outlasts it.")));
    const used = drifts.flatMap(({ data }) => data);
    patch(traffic, used.map((drift) => trafficBlock(drift, historyOf(drift.model)?.data ?? [])), !used.length && hint("Nobody has asked it yet. Once callers have, you can review its decisions here and refit it."));

    // The form is made again only if it must ask for other things, so that typed text stays.
    const shape = JSON.stringify([served?.fields, served?.type, served?.values, served?.fingerprint, Boolean(served?.delta)]);
    if (shape !== askedShape) asking.replaceChildren(...(served && may("decide") ? askCards(name, served, made.examples) : [cannotAsk(served)]));
    askedShape = shape;
  }

  return { node: element("div", { class: "stack" }, head, body), refresh };
}

async function loadMaker(target, delta) {
  const [job, rows] = delta?.job ? await Promise.all([getIfThere(`jobs/${delta.job}`), getIfThere(`jobs/${delta.job}/rows`, { limit: 20 })]) : [];
  return { target, job, examples: rows?.data.map((row) => row.texts) ?? [] };
}

const cannotAsk = (served) =>
  card("Try it", hint(served ? "Asking needs a key with the decide scope." : "It is not being served. That needs its base to be loaded here."));

const nextStep = (name) =>
  emptyState("This is a base model", "Its probabilities are not calibrated, and it may lean to Yes or to No.", link("Make a verifier from it", address(["new"], { model: name }), "button"));

function heading(name, target, delta, job) {
  const isAlias = name !== target;
  const about = delta && joinParts(delta.base, `method ${delta.method}`, delta.name && fileNames(delta), formatTime(delta.created_at));
  const fromRefit = job?.type === "refit" && job.target ? job.model : null;
  const ofDelta = delta && [
    exportButton(delta, job),
    actionButton("Download", () => download(`deltas/${delta.id}/content`, modelTitle(delta.id), "safetensors")),
    !isAlias && renameButton(`deltas/${delta.id}`, modelTitle(delta.id), delta.name),
    !isAlias && deleteButton(`deltas/${delta.id}`, modelTitle(delta.id), "Callers can no longer ask it. The job that made it stays.", "#/"),
  ];
  return element(
    "div",
    {},
    title(modelTitle(name), isAlias && badge("alias")),
    isAlias && element("p", {}, "It points at ", link(modelTitle(target), verifierAddress(target)), "."),
    about && hint(about),
    buttons(
      !isAlias && promoteButton(target, fromRefit, delta ? "" : "quiet"),
      may("jobs") && [link("Answer a file", address(["answer"], { model: name }), "button quiet"), link("Compare", address(["answer"], { model: name, compare: "1" }), "button quiet")],
      ofDelta,
    ),
  );
}
