// The form that starts a job on a file: an alignment, a score, its answers or an estimate.

import { onSubmit } from "../actions.js";
import { json } from "../api.js";
import { $, showOptions, showSuggestions } from "../dom.js";
import { state } from "../state.js";
import { submitJob } from "../submit.js";
import { showPreview } from "./preview.js";
import { chosenTemplate, sendFile, usesTemplateFile } from "./upload.js";

export const scope = "jobs";
const form = $("#align");
const removeFile = $("#remove-file");

let templates = [];

export async function load() {
  if (!templates.length) templates = (await json("GET", "templates")).data;
}

export function render() {
  const builtIn = templates.map(({ name, fields }) => [name, fields.length ? `${name}: ${fields.join(", ")}` : name]);
  showOptions(form.elements.template, [["", "the default"], ...builtIn, ["@file", "my own, from a JSON file"]]);
  const [bases, aliases] = ["base", "alias"].map((kind) => state.models.filter((one) => one.kind === kind).map(({ id }) => id));
  showSuggestions($("#bases"), [...bases, ...aliases]);
  // A default value shows only until the user edits the field.
  const { model } = form.elements;
  if (!model.defaultValue && bases.length && document.activeElement !== model) model.defaultValue = bases[0];
}

function jobOptions(type, { method, outOfDomain, unusable, abstain, minutes, limit, longContexts }, template) {
  const [truncate, chunk] = [longContexts === "cut", ["any", "all"].includes(longContexts) ? longContexts : null];
  const reading = { limit: Number(limit) || null, template, truncate, chunk };
  if (type !== "align") return reading;
  const timeLimit = method === "auto" && minutes ? 60 * minutes : null;
  const abstaining = { out_of_domain: outOfDomain || null, abstain_share: abstain / 100 || null };
  return { ...reading, ...abstaining, method, keep_unusable: Boolean(unusable), time_limit: timeLimit };
}

onSubmit(form, async (fields, { say, submitter }) => {
  const { model, name, file } = fields;
  const type = submitter?.value ?? "align";
  const template = await chosenTemplate(form);
  if (file.name) say(`Uploading ${file.name}…`);
  const dataset = file.name ? await sendFile("datasets", form) : null;
  const job = { type, model: model.trim(), name: name.trim() || null, dataset: dataset?.id };
  const started = await submitJob({ ...job, options: { ...jobOptions(type, fields, template), type: dataset?.type ?? fields.type } });
  const notes = dataset ? [`${dataset.name} has ${dataset.rows} rows.`, ...dataset.warnings] : [];
  say([...notes, started ? "The job is in the list below." : "This job is already under way."].join(" "));
});

function showChoices() {
  removeFile.hidden = !form.elements.file.value;
  $("#template-file").hidden = !usesTemplateFile(form);
  $("#file-choices").hidden = form.elements.type.value === "predicate";
  showPreview();
}

for (const name of ["file", "type", "choices", "template", "templateFile", "model", "columns", "rows", "labels", "encoding"]) {
  form.elements[name].onchange = showChoices;
}

removeFile.onclick = () => {
  form.elements.file.value = "";
  form.elements.file.focus();
  showChoices();
};
