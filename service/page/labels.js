// The words for things: names in place of ids, and the page's own terms in place of the API's.

import { findDelta, state } from "./state.js";

export const joinParts = (...parts) => parts.filter(Boolean).join(" · ");

export const capitalise = (text) => text[0].toUpperCase() + text.slice(1);

// Round as Python does, on the number's exact value and to even, so that a figure agrees with its report.
export function decimal(value, digits = 2, signDisplay = "auto") {
  const format = { minimumFractionDigits: digits, maximumFractionDigits: digits, roundingMode: "halfEven", signDisplay };
  return value == null ? "–" : new Intl.NumberFormat("en", format).format(value.toFixed(60));
}

export const percent = (share) => (share == null ? "–" : `${decimal(100 * share, 0)}%`);

export const confidence = (share) => (share > 0.99 ? "over 99%" : percent(share));

export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

const TIME = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });
export const formatTime = (seconds) => TIME.format(seconds * 1000);

export const fileNames = (entry) => entry.dataset_names?.join(", ");

const isDeltaId = (name) => /^delta-[0-9a-f]{24}$/.test(name);

const ownTitle = (delta) => delta.name || fileNames(delta) || "Built-in set";

// Return the name of a base, an alias or a delta. Deltas with one title are numbered, from the oldest.
export function modelTitle(name) {
  const delta = findDelta(name);
  if (!delta) return isDeltaId(name) ? `Verifier ${name.slice(6, 12)}` : name;
  const alike = state.deltas.filter((other) => ownTitle(other) === ownTitle(delta));
  const number = alike.length - alike.indexOf(delta);
  return number > 1 ? `${ownTitle(delta)} (${number})` : ownTitle(delta);
}

export const modelOptions = (models) => models.map(({ id }) => [id, modelTitle(id)]);

const JOB_VERBS = { align: "Align on", score: "Score", decide: "Answer", evaluate: "Evaluate on", estimate: "Estimate from" };

export function jobKind(job) {
  if (job.type === "export") return `Export ${modelTitle(job.model)}${job.options.format ? ` as ${job.options.format}` : ""}`;
  if (job.type === "refit") return `Refit ${modelTitle(job.model)}`;
  return `${JOB_VERBS[job.type] ?? capitalise(job.type)} ${fileNames(job) || "the built-in set"}`;
}

export const jobTitle = (job) => job.name || jobKind(job);

// What the page calls the API's options and fields.
export const TERMS = {
  columns: "Columns",
  labels: "Labels",
  rows: "Rows in a nested file",
  encoding: "Encoding",
  type: "Type of question",
  choices: "Options",
  levels: "Options",
  template: "Prompt template",
  model: "Model",
  method: "Method",
  like: "Follow the recipe of",
  limit: "Most rows",
  examples: "Worked examples",
  out_of_domain: "Items unlike the training rows",
  keep_unusable: "Keep a result that cannot be told from chance",
  abstain_share: "Share to abstain on, in percent",
  time_limit: "Time limit, in minutes",
  truncate: "Cut texts that are too long",
  chunk: "Split texts that are too long",
  reason: "Tokens to reason for",
  instructions: "Question",
  input: "Context",
  candidate: "Answer to verify",
  target: "Points at",
  fallback: "Fallback",
  force: "Move it even if its callers may break",
  feedback_only: "Fit on the reviews alone",
};

const term = (name) => `“${TERMS[name] ?? name.replaceAll("_", " ")}”`;

// Return a message of the service in the page's terms, with no route, field path or id.
export function plain(message) {
  return message
    .replace(/,? with the deltas and aliases that GET \S+ lists/, "")
    .replace(/(^| )(GET|POST|PUT|PATCH|DELETE) \/\S* [^.]*\./g, "")
    .replace(/(^|; )(?:\w+(?:\[\d+\])?\.)*(\w+)(?:\[\d+\])?(?:\.\w+)?: /g, (whole, start, name) => (TERMS[name] ? `${start}${term(name)}: ` : whole))
    .replace(/`(\w+)(?:: ([^`]*))?`/g, (_, name, value) => (value ? `${term(name)} set to ${value}` : term(name)))
    .replace(/(with|use) force\b/g, `$1 ${term("force")}`)
    .replace(/delta-[0-9a-f]{24}/g, (id) => `“${modelTitle(id)}”`)
    .replace(/ job-[0-9a-f]{24}/g, "");
}
