// The screens that start a job on rows: a new verifier, answers from one or two that exist, and a judge's saved answers.

import { form } from "../actions.js";
import { get } from "../api.js";
import { buttons, card, check, details, hint, input, link, select, title } from "../controls.js";
import { element } from "../dom.js";
import { leaveFor } from "../drafts.js";
import { modelOptions, modelTitle, TERMS } from "../labels.js";
import { SPLITS } from "../parts/ask.js";
import { rowsSource } from "../parts/rows_source.js";
import { jobAddress } from "../routes.js";
import { findAlias, findDelta, findServed, servedOfKind, state } from "../state.js";
import { submitJob } from "../submit.js";

const METHODS = [
  ["", "auto: try them, and keep the best"],
  ["readout", "readout: read the answer from the heads"],
  ["joint", "joint: tune all heads at once"],
  ["paper", "paper: tune one head at a time"],
  ["calibrate", "calibrate: only a threshold"],
];
const POLICIES = [["", "The method's default"], ["abstain", "Abstain"], ["answer", "Answer anyway"], ["uncalibrated", "Answer with no calibration"], ["base", "Give the base's answer"]];
const OWN_TEMPLATE = "@file";
const FORMATS = "CSV, xlsx, JSON or Parquet";

const submitButton = (text, value, kind) => element("button", { value, class: kind }, text);
const number = (name, attributes) => input(TERMS[name], name, { type: "number", min: 1, ...attributes });
const longTexts = () => [select(TERMS.chunk, "chunk", SPLITS), check(TERMS.truncate, "truncate")];

// An option that was not set is left out, so that a recipe's own can apply.
const given = (options) => Object.fromEntries(Object.entries(options).filter(([, value]) => value));
const readingOptions = ({ limit, chunk, truncate }) => ({ limit: Number(limit), chunk, truncate: Boolean(truncate) });

// Return a `refresh` that runs `load` until it has once succeeded. These screens must not change under the user.
function once(load) {
  let isLoaded = false;
  return async () => {
    if (!isLoaded) await load();
    isLoaded = true;
  };
}

export function newVerifierView({ query }) {
  const bases = servedOfKind("base").map(({ id }) => id);
  const template = select(TERMS.template, "template", [["", "The default"]]);
  const templateFile = input("Template file", "templateFile", { type: "file", accept: ".json,application/json" });
  const showTemplateFile = () => (templateFile.hidden = template.control.value !== OWN_TEMPLATE);
  template.control.onchange = showTemplateFile;
  showTemplateFile();

  const context = async () => ({ model: node.elements.like.value, template: await chosenTemplate(template.control.value, templateFile.control.files[0]) });
  const advice = `Questions with labels, as ${FORMATS}. Without a file, a built-in set of facts is used.`;
  const source = rowsSource({ context, advice, extra: [template, templateFile] });

  async function start(fields, submitter) {
    const type = submitter?.value || "align";
    const { template } = await context();
    const dataset = await source.dataset({ needsLabels: type === "align" });
    const { method, like, out_of_domain, keep_unusable, abstain_share, time_limit, examples } = fields;
    const numbers = { abstain_share: abstain_share / 100, time_limit: method ? 0 : 60 * time_limit, examples: Number(examples) };
    const fitting = type === "align" && { method, like, out_of_domain, keep_unusable: Boolean(keep_unusable), ...numbers };
    const options = given({ ...readingOptions(fields), ...fitting, template, type: dataset?.type ?? source.type() });
    const job = await submitJob({ type, model: fields.model.trim(), name: fields.name.trim() || null, dataset: dataset?.id, options });
    leaveFor(view, job, jobAddress(job.id));
  }

  const settings = element(
    "div",
    { class: "grid wide" },
    select(TERMS.method, "method", METHODS),
    select(TERMS.like, "like", [["", "None"], ...modelOptions(state.deltas)], "", { onchange: source.render }),
    select(TERMS.out_of_domain, "out_of_domain", POLICIES),
    number("abstain_share", { min: 0, max: 99, placeholder: "0" }),
    number("time_limit", { placeholder: "30" }),
    number("limit", { placeholder: "All" }),
    number("examples", { placeholder: "None" }),
    longTexts(),
    check(TERMS.keep_unusable, "keep_unusable"),
  );
  const node = form(
    { class: "stack" },
    start,
    element("div", {}, title("New verifier"), hint("Give it labelled rows. It is fitted to them, and tested against a simple threshold on rows that it has not seen. You can also ", link("measure a judge from its saved answers.", "#/judge"))),
    source.nodes,
    card(
      "Model",
      element(
        "div",
        { class: "grid wide" },
        input("Base model", "model", { required: true, list: "bases", value: query.model ?? bases[0], placeholder: "A hub id, or a folder on the worker" }),
        input("Name", "name", { placeholder: "By default, the file's" }),
      ),
      element("datalist", { id: "bases" }, bases.map((value) => element("option", { value }))),
      details("More settings", settings),
      buttons(submitButton("Make the verifier", "align"), submitButton("Only score the base", "score", "quiet")),
    ),
  );

  const load = async () => {
    const [{ data }] = await Promise.all([get("templates"), source.load()]);
    const builtIn = data.map(({ name, fields }) => new Option(fields.length ? `${name}: ${fields.join(", ")}` : name, name));
    template.control.append(...builtIn, new Option("My own, from a JSON file", OWN_TEMPLATE));
  };
  const loadOnce = once(load);
  let hasBase = Boolean(query.model ?? bases[0]);

  // The base may have been loading when the view was opened.
  function refresh() {
    const [base] = servedOfKind("base");
    if (base && !hasBase) node.elements.model.value ||= base.id;
    hasBase ||= Boolean(base);
    return loadOnce();
  }

  const view = { node, refresh, isUnsaved: source.hasFile };
  return view;
}

// Return the name of a built-in template, the content of a template's file, or null for the default.
async function chosenTemplate(name, file) {
  if (name !== OWN_TEMPLATE) return name || null;
  if (!file) throw new Error("Choose the template's file.");
  const text = await file.text().catch(() => Promise.reject(new Error(`${file.name} has changed since you chose it. Choose it again.`)));
  let cause = "it holds no object";
  try {
    const parsed = JSON.parse(text);
    if (parsed?.constructor === Object) return parsed;
  } catch (error) {
    cause = error.message;
  }
  throw new Error(`${file.name} is not a template's JSON: ${cause}.`);
}

// The answers come back in the file's own format, where that can be written.
const formatOf = (name) => /\.(csv|tsv|parquet)$/.exec(name.toLowerCase().replace(/\.gz$/, "").replace(/\.xlsx$/, ".csv"))?.[1] ?? "jsonl";

export function answerView({ query: { model: wanted, compare } }) {
  const all = modelOptions([...state.aliases.map(({ name }) => ({ id: name })), ...state.deltas, ...servedOfKind("base")]);
  const model = wanted ?? all[0]?.[0] ?? "";
  const target = (name) => findAlias(name)?.target ?? name;
  const delta = findDelta(target(model));
  if (model.startsWith("delta-") && !delta && !findAlias(model) && !findServed(model)) return { node: element("div", {}, title("There is no such verifier"), hint("It may have been deleted.")) };
  const isRival = ([id]) => target(id) !== target(model) && [undefined, delta?.type].includes(findDelta(target(id))?.type);
  const other = all.find(isRival)?.[0];
  const source = rowsSource({ context: () => ({ model }), advice: `As ${FORMATS}. With labels, you also see the errors.`, type: delta?.type });

  async function start(fields, submitter) {
    const type = submitter?.value || "decide";
    const dataset = await source.dataset({ needsLabels: ["evaluate", "estimate"].includes(type) });
    if (!dataset) throw new Error("Choose a file first.");
    const options = given({ ...readingOptions(fields), type: dataset.type ?? source.type(), format: type === "decide" && formatOf(dataset.name) });
    const job = await submitJob({ type, model, dataset: dataset.id, options });
    const second = compare && (await submitJob({ type, model: fields.other, dataset: dataset.id, options }));
    leaveFor(view, job, second ? jobAddress(job.id, "rows", { against: second.id, show: "different" }) : jobAddress(job.id));
  }

  const node = form(
    { class: "stack" },
    start,
    element(
      "div",
      {},
      title(compare ? `Compare ${modelTitle(model)}` : `Answer a file with ${modelTitle(model)}`),
      compare && hint("Both answer the same rows. Take rows that neither was fitted on, or the figures will flatter it."),
    ),
    source.nodes,
    card(
      null,
      compare && select("Compare it with", "other", all.filter(([id]) => id !== model), other, { required: true }),
      details("More settings", element("div", { class: "grid wide" }, number("limit", { placeholder: "All" }), longTexts())),
      compare
        ? buttons(submitButton("Compare them", "decide"))
        : buttons(submitButton("Answer every row", "decide"), submitButton("Measure it", delta ? "evaluate" : "score", "quiet"), submitButton("Estimate the pass rate", "estimate", "quiet")),
    ),
  );
  const view = { node, refresh: once(source.load), isUnsaved: source.hasFile };
  return view;
}

export function judgeView() {
  const source = rowsSource({ context: () => ({}), advice: `A judge's answers beside your labels, as ${FORMATS}.`, firstFields: ["verdicts"] });

  async function start({ model }, submitter) {
    const dataset = await source.dataset({ needsLabels: true });
    if (!dataset) throw new Error("Choose a file first.");
    if (!dataset.columns.verdicts) throw new Error("Choose the verdicts column, which holds the judge's answers.");
    const options = { verdicts: dataset.columns.verdicts };
    const job = await submitJob({ type: submitter?.value || "score", model: model.trim(), dataset: dataset.id, options });
    leaveFor(view, job, jobAddress(job.id));
  }

  const node = form(
    { class: "stack" },
    start,
    element("div", {}, title("Measure a judge from its saved answers"), hint("No model runs. Choose the column with the judge's yes or no as the verdicts, and the one with the truth as the label.")),
    source.nodes,
    card(null, input("The judge's name", "model", { required: true, value: "judge" }), buttons(submitButton("Measure it", "score"), submitButton("Estimate the pass rate", "estimate", "quiet"))),
  );
  const view = { node, refresh: once(source.load), isUnsaved: source.hasFile };
  return view;
}
