// The first view: the aliases that callers ask, the verifiers, and the bases under them.

import { get } from "../api.js";
import { badge, buttons, card, emptyState, hint, input, link, table, title } from "../controls.js";
import { element, patch, slot } from "../dom.js";
import { formatTime, joinParts, modelTitle, plain } from "../labels.js";
import { jobProgress } from "../parts/job_status.js";
import { jobAddress, verifierAddress } from "../routes.js";
import { findServed, may, servedOfKind, state } from "../state.js";

const SEARCH_FROM = 9;

export function verifiersView() {
  const [actions, lists] = [slot(), slot()];
  const search = input("Find a verifier", "search", { type: "search", oninput: render });
  let drifted = new Set();
  let underWay = [];

  function render() {
    const deltas = may("jobs") ? state.deltas : servedOfKind("delta").map((one) => ({ ...one, created_at: one.created }));
    const words = search.control.value.trim().toLowerCase();
    const found = deltas.filter((one) => joinParts(modelTitle(one.id), one.base, one.id).toLowerCase().includes(words));
    search.hidden = deltas.length < SEARCH_FROM;
    patch(actions, deltas.length > 0 && may("jobs") && buttons(link("New verifier", "#/new", "button")));
    patch(
      lists,
      underWay.length > 0 && card("Being made", underWay.map(jobRow)),
      !deltas.length && !underWay.length && firstStep(),
      state.aliases.length > 0 && !words && card("Aliases", aliasTable(drifted)),
      deltas.length > 0 && card("Verifiers", found.length ? deltaTable(found, drifted) : hint("None has those words.")),
      !words && card("Base models", bases()),
    );
  }

  async function refresh() {
    get("drift", { days: 1 }).then(({ data }) => {
      drifted = new Set(data.filter((one) => one.drifted).map((one) => one.model));
      render();
    }, () => {}); // the lists do not wait for the badges
    const pages = may("jobs") ? await Promise.all(["running", "queued"].map((status) => get("jobs", { status, limit: 20 }))) : [];
    underWay = pages.flatMap((page) => page.data).filter((job) => ["align", "refit"].includes(job.type));
    render();
    return underWay.length > 0;
  }

  const head = element("div", { class: "head" }, title("Verifiers"), search, actions);
  return { node: element("div", { class: "stack" }, head, lists), refresh };
}

function firstStep() {
  const text = "A verifier is a model that has been fitted to your labelled rows. It answers yes or no, with a probability that you can trust.";
  return may("jobs")
    ? emptyState("Make your first verifier", `${text} A hundred rows are enough to begin.`, link("Choose a file of rows", "#/new", "button"))
    : emptyState("There is no verifier yet", text);
}

const jobRow = (job) => element("div", { "data-key": job.id }, link(job.name || job.dataset_names.join(", ") || "The built-in set", jobAddress(job.id)), jobProgress(job));

const named = (name, drifted) => [link(modelTitle(name), verifierAddress(name)), drifted.has(name) && badge("drift", "bad")];

function aliasTable(drifted) {
  const rows = state.aliases.map(({ name, target, moved_at, caller }) => ({
    key: name,
    cells: [named(name, drifted), modelTitle(target), joinParts(formatTime(moved_at), caller)],
  }));
  return table("Aliases", ["Alias", "Points at", "Moved"], rows);
}

function deltaTable(deltas, drifted) {
  const rows = deltas.map(({ id, summary, base, created_at }) => {
    const aliases = state.aliases.filter((alias) => alias.target === id).map(({ name }) => badge(name));
    const name = [named(id, drifted), aliases, !findServed(id) && badge("not served", "doubt"), element("small", {}, base)];
    return { key: id, cells: [name, summary ? plain(summary) : "–", formatTime(created_at)] };
  });
  return table("Verifiers", ["Name", "Result", "Made"], rows);
}

function bases() {
  const loaded = servedOfKind("base");
  if (!loaded.length) return hint("No model is loaded. Whoever runs the service chooses which to load.");
  return [
    hint("These answer as they are, and so do the verifiers that were made from them."),
    element("ul", { class: "plain" }, loaded.map(({ id }) => element("li", {}, link(id, verifierAddress(id))))),
  ];
}
