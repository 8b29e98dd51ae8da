// A job's items with their answers: searched, filtered, and beside those of another job.

import { get, getIfThere } from "../api.js";
import { buttons, card, hint, input, link, longText, select, table } from "../controls.js";
import { element, patch, slot } from "../dom.js";
import { capitalise, confidence, counted, formatTime, jobTitle, modelTitle, percent, plain } from "../labels.js";
import { currentRoute, go, jobAddress } from "../routes.js";
import { findDelta, isActive, requestRefresh } from "../state.js";
import { jobProgress } from "./job_status.js";

const PAGE = 50;
const TYPING_MS = 250;
const FILTERS = { all: "All", different: "Different", errors: "Errors", abstentions: "Abstentions", unsure: "Least sure" };

// Whose answers a job's rows are. Those of an alignment are its new verifier's.
const answerer = (job) => job.delta ?? job.options.delta ?? job.target ?? job.model;

// A base goes without its owner or its folder, which would not fit a column.
const shortTitle = (name) => (findDelta(name) ? modelTitle(name) : modelTitle(name).split("/").at(-1));

export function rowsTable(id) {
  const [picker, rows] = [slot(), slot()];
  const to = (changes) => jobAddress(id, "rows", { ...currentRoute().query, offset: null, ...changes });
  let [typing, loaded, peers] = [];
  const search = input("Search the rows", "search", {
    type: "search",
    maxlength: 200,
    oninput() {
      clearTimeout(typing);
      typing = setTimeout(() => {
        history.replaceState(null, "", to({ search: search.control.value.trim() }));
        requestRefresh();
      }, TYPING_MS);
    },
  });

  // Return true while the other job is under way. The rows of ended jobs never change, so they are loaded once.
  async function refresh(job) {
    const { query } = currentRoute();
    if (loaded === location.hash) return false;
    const wanted = location.hash;
    if (document.activeElement !== search.control) search.control.value = query.search ?? "";
    const other = query.against && (await getIfThere(`jobs/${encodeURIComponent(query.against)}`, { result: false }));
    if (query.against && !other) {
      patch(rows, element("p", {}, "The job that this one was compared with is gone. ", link("List its own rows.", to({ against: null, show: null }))));
      return false;
    }
    if (other && other.status !== "succeeded" && !other.error?.type.startsWith("unusable")) {
      const why = other.error ? `did not answer. ${plain(other.error.message)}` : isActive(other) ? "is still answering." : "was cancelled.";
      patch(rows, element("p", {}, link(modelTitle(answerer(other)), jobAddress(other.id)), ` ${why}`), jobProgress(other));
      return isActive(other);
    }
    const [page, recent] = await Promise.all([get(`jobs/${id}/rows`, { ...query, limit: PAGE }), peers ?? get("jobs", { status: "succeeded", limit: 200 })]);
    if (wanted !== location.hash) return false;
    if (loaded && rows.getBoundingClientRect().top < 0) scrollTo(0, 0);
    [loaded, peers] = [wanted, recent];
    patch(picker, peerPicker(job, other, recent.data, to));
    patch(rows, describe(job, other, page, query, to));
    return false;
  }

  const close = () => clearTimeout(typing);
  return { node: card(null, element("div", { class: "grid wide" }, search, picker), rows), refresh, close };
}

function peerPicker(job, other, recent, to) {
  const isPeer = (one) => ![job.id, other?.id].includes(one.id) && one.type !== "export" && one.dataset_names.some((name) => job.dataset_names.includes(name));
  const options = [other, ...recent.filter(isPeer)].filter(Boolean).map((one) => [one.id, `${modelTitle(answerer(one))}: ${jobTitle(one)}, ${formatTime(one.created_at)}`]);
  const onchange = ({ target: { value } }) => go(to({ against: value, show: value && "different" }));
  return options.length > 0 && select("Compare with", null, [["", "No other job"], ...options], other?.id ?? "", { onchange });
}

function describe(job, other, { data, counts, at_limit }, query, to) {
  if (!counts.all && !query.search) return hint(other ? "The two jobs have no item in common." : "This job kept no rows. Run it again to list them.");
  const show = query.show ?? "all";
  const offset = Number(query.offset ?? 0);
  const names = Object.keys(FILTERS).filter((name) => (name !== "different" || other) && (name !== "errors" || counts.labelled || show === name));
  const filter = (name) =>
    element("a", { href: to({ show: name }), "data-key": name, "aria-current": name === show && "true" }, FILTERS[name], name !== "unsure" && element("span", {}, ` ${counts[name].toLocaleString()}`));
  const who = [job, other].filter(Boolean).map((one) => shortTitle(answerer(one)));
  const hasLabels = counts.labelled + counts.repeats > 0;
  const columns = ["Item", ...(hasLabels ? ["Label"] : []), ...(other ? who : ["Answer"])];
  return [
    element("div", { "data-key": "summary" }, summary([job, other].filter(Boolean), who, counts), at_limit && hint("Only the first 100,000 items are listed and counted.")),
    element("div", { class: "tabs", "data-key": "filters" }, names.map(filter)),
    data.length ? table("Rows", columns, data.map((one) => row(one, hasLabels, other))) : hint(counts[show] ? "The list ends before this page." : "No row matches."),
    element(
      "div",
      { class: "head", "data-key": "paging" },
      data.length > 0 && hint(`${(offset + 1).toLocaleString()} to ${(offset + data.length).toLocaleString()} of ${counts[show].toLocaleString()}`),
      buttons(
        offset > 0 && link("Previous", to({ offset: Math.max(offset - PAGE, 0) }), "button quiet"),
        offset + PAGE < counts[show] && link("Next", to({ offset: offset + PAGE }), "button quiet"),
      ),
    ),
  ];
}

function summary(jobs, who, { all, repeats, labelled, right, other_right, different, abstentions, other_abstentions }) {
  const share = (count) => `${count.toLocaleString()} (${percent(count / labelled)})`;
  const held = [abstentions, other_abstentions];
  const sentences = [
    jobs.length > 1 && `They differ on ${different.toLocaleString()} of ${counted(all, "item")}.`,
    labelled > 0 && `Of ${counted(labelled, "labelled item")}, ${who[0]} gets ${share(right)} right${jobs.length > 1 ? `, and ${who[1]} ${share(other_right)}` : ""}.`,
    ...who.map((name, index) => held[index] > 0 && `${name} abstains on ${counted(held[index], "item")}.`),
  ];
  return [
    element("p", {}, sentences.filter(Boolean).join(" ")),
    labelled > 0 && held.some(Boolean) && hint("Here an abstention is neither right nor an error. A report's accuracy counts it as its likelier answer, and so may be higher."),
    repeats > 0 && hint(`${jobs.length > 1 ? "One of them" : who[0]} was fitted on ${counted(repeats, "item")} here. Those count as neither right nor errors, since they would flatter it.`),
    ["align", "refit"].includes(jobs[0].type) && hint("These are the items of the test against a threshold. Each was answered by a fit that had not seen it."),
  ];
}

function row({ number, id, texts, label, ...own }, hasLabels, other) {
  const entries = Object.entries(texts);
  const item = entries.map(([name, text]) => element("div", {}, entries.length > 1 && element("span", { class: "soft" }, `${capitalise(name)}: `), longText(text)));
  const answer = (given, share) => {
    const isWrong = label !== null && given !== null && given !== label;
    return [element("b", { class: given === null ? "soft" : isWrong ? "bad" : null }, given ?? "Abstains", isWrong && " ✗"), given !== null && share !== null && element("small", {}, confidence(share))];
  };
  const cells = [[item, element("small", {}, id ?? number)], ...(hasLabels ? [label ?? "–"] : []), answer(own.answer, own.confidence)];
  return { key: number, cells: other ? [...cells, answer(own.other_answer, own.other_confidence)] : cells };
}
