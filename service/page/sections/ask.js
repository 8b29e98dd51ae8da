// The form that puts one question to a base and to a delta of it, side by side.

import { onSubmit } from "../actions.js";
import { json } from "../api.js";
import { $, button, element, showOptions } from "../dom.js";
import { capitalise, modelLabel } from "../labels.js";
import { isServed, may, state } from "../state.js";
import { answerCard } from "./answers.js";

export const scope = "decide";
const form = $("#ask");
const [plain, layout] = [$("#plain-item"), $("#layout-item")];
let filledFor;

const findModel = (name) => state.models.find((model) => model.id === name);
const layoutInputs = () => [...layout.querySelectorAll("textarea")];

export function render() {
  const models = ["alias", "delta", "base"].flatMap((kind) => state.models.filter((model) => model.kind === kind));
  showOptions(form.elements.model, models.map(({ id }) => [id, modelLabel(id)]));
  showFields();
  showQuestionType();
}

// Show a box for each field of the chosen model's layout, or the question's if it has none. Typed text is kept.
function showFields() {
  const fields = findModel(form.elements.model.value)?.fields;
  const typed = new Map(layoutInputs().map((input) => [input.dataset.field, input.value]));
  if (!fields) return;
  plain.hidden = plain.disabled = fields.length > 0;
  layout.hidden = !plain.hidden;
  if (layout.hidden || JSON.stringify(fields) === JSON.stringify([...typed.keys()])) return;
  const boxes = fields.map((field) => {
    const input = element("textarea", { rows: 2, value: typed.get(field) ?? "" });
    input.dataset.field = field;
    return element("label", {}, capitalise(field), input);
  });
  layout.replaceChildren(...boxes);
}

// When another delta is chosen, fill in the type and the options that it was fitted to.
function showQuestionType() {
  const { model, type, options } = form.elements;
  const served = findModel(model.value);
  if (served?.delta && served.delta !== filledFor) {
    type.value = served.type;
    if (served.values.length) options.value = served.values.join("\n");
  }
  filledFor = served?.delta;
  $("#asked-options").hidden = type.value === "predicate";
}

form.elements.model.onchange = form.elements.type.onchange = render;

// Return a button that selects the model `name` in the form, or null if that model cannot be asked.
export function askButton(name) {
  if (!may(scope) || !isServed(name)) return null;
  return button("Ask it", () => {
    form.elements.model.value = name;
    render();
    $("input, textarea", plain.hidden ? layout : plain).focus();
  });
}

// Return the request's item, and the text in it that the service splits if it is too long.
function item({ question, context, candidate, type, options }) {
  const lines = options.split("\n").filter((line) => line.trim());
  const lists = { choice: { choices: lines.map((value) => ({ value })) }, score: { levels: lines.map((label) => ({ label })) } };
  const typed = { type, ...lists[type] };
  if (!plain.hidden) {
    const questions = [{ ...typed, instructions: question, candidate: candidate || null }];
    return [{ input: context, questions }, context.trim()];
  }
  const input = Object.fromEntries(layoutInputs().map(({ dataset, value }) => [dataset.field, value.trim()]));
  const longest = Object.values(input).reduce((a, b) => ([...b].length > [...a].length ? b : a));
  return [{ input, questions: [typed] }, input.context ?? longest];
}

onSubmit(form, async (fields) => {
  const [request, longText] = item(fields);
  const served = findModel(fields.model);
  // A base is served under its own template, so it can be compared only with a delta that takes the same fields.
  // An export on another server has no base beside it.
  const peer = served?.delta && findModel(served.base);
  const hasPeer = peer && peer.fingerprint === served.fingerprint && JSON.stringify(peer.fields) === JSON.stringify(served.fields);
  // Only a base is let reason, since a delta holds just for the way that it was fitted.
  const reason = (model) => (findModel(model)?.delta ? null : Number(fields.reason) || null);
  const ask = (model) => json("POST", "decisions", { model, ...request, chunk: fields.chunk || null, reason: reason(model) });
  $("#answers").replaceChildren();
  const [own, base] = await Promise.allSettled((hasPeer ? [fields.model, served.base] : [fields.model]).map(ask));
  const replies = [base?.value, own.value].filter(Boolean);
  $("#answers").replaceChildren(...replies.map((reply) => answerCard(reply, longText)));
  if (own.reason) throw own.reason;
  if (base?.reason) throw Object.assign(base.reason, { message: `The base gave no answer. ${base.reason.message}` });
});
