// The form that puts one question to a base and to a delta of it, side by side.

import { json } from "./api.js";
import { $, element, onSubmit, showOptions } from "./dom.js";

const form = $("#ask");
let served = [];
let chosenByUser = false;
form.elements.model.onchange = () => (chosenByUser = true);

export function setModels(models) {
  served = models;
  const aligned = models.filter((model) => model.delta);
  showOptions(form.elements.model, [...aligned, ...models.filter((model) => !model.delta)].map((model) => model.id));
  if (!chosenByUser) form.elements.model.selectedIndex = 0;
}

export function selectModel(name) {
  if (!served.some((model) => model.id === name)) throw new Error(`The base of ${name} is not loaded here.`);
  [form.elements.model.value, chosenByUser] = [name, true];
  form.elements.question.focus();
}

onSubmit(form, async ({ model, question, context, candidate }) => {
  const questions = [{ type: "predicate", instructions: question, candidate: candidate || null }];
  const { base, delta } = served.find((entry) => entry.id === model);
  const ask = (name) => json("POST", "decisions", { model: name, input: context, questions });
  $("#answers").replaceChildren();
  const replies = await Promise.all((delta ? [base, model] : [model]).map(ask));
  $("#answers").replaceChildren(...replies.map(card));
});

function card({ model, delta, warnings, answers: [{ decision, probability, answered_by }] }) {
  return element(
    "div",
    {},
    delta ? (answered_by === "base" ? "Aligned, answered by the base" : "Aligned") : "Base",
    element("b", { className: decision }, decision[0].toUpperCase() + decision.slice(1)),
    element("progress", { value: probability, ariaLabel: "Probability of Yes" }),
    `P(Yes) ${probability.toFixed(2)}`,
    ...[delta ?? model, ...warnings].map((text) => element("small", {}, text)),
  );
}
