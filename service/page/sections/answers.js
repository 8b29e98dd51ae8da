// The card that shows one model's answer.

import { element } from "../dom.js";
import { capitalise, modelTitle } from "../labels.js";

// For each type of question, the nodes that show its answer.
const BODIES = { predicate, choice, score };
const MOST_BARS = 8;
const REASONS = {
  out_of_domain: "the item is unlike its training rows",
  other_question: "it was fitted to another type of question, or to other options",
  no_label_word: "the model wants to say something other than Yes or No",
  no_answer: "its reply has no answer, or its reasoning ran out of tokens",
  refused: "the server refused the item",
  bounded: "the server's reply leaves it open",
  error_budget: "it is not sure enough to keep its error budget",
  unsure: "the item is among those that it is least sure of",
};
const noAnswer = (reason) => `It gives no answer: ${REASONS[reason]}.`;

export function answerCard({ model, delta, warnings, answers: [answer] }, longText) {
  const speaker = answer.answered_by === "base" && !answer.abstain_reason ? "Aligned, answered by the base" : "Aligned";
  return element(
    "div",
    {},
    element("h3", {}, answer.answered_by === "fallback" ? "Answered by the fallback" : delta ? speaker : "Base"),
    ...BODIES[answer.type](answer),
    answer.part && settlingPart(answer.part, longText),
    element("small", {}, modelTitle(delta ?? model)),
    ...warnings.map((text) => element("p", { className: "warning" }, text)),
  );
}

// The service counts characters as code points, which is how a string is spread.
function settlingPart({ index, count, start, end }, text) {
  const summary = element("summary", {}, `Part ${index + 1} of ${count} settled it`);
  return element("details", {}, summary, element("blockquote", {}, [...text].slice(start, end).join("")));
}

const percent = (share) => (share > 0.99 ? "over 99%" : `${Math.round(100 * share)}%`);

function predicate({ decision, probability, confidence, abstain_reason, reasoning }) {
  const sureness = confidence === null ? "The judge gives no probabilities." : `Confidence ${percent(confidence)}`;
  return [
    element("b", { className: decision }, capitalise(decision)),
    element("p", {}, abstain_reason ? noAnswer(abstain_reason) : sureness),
    probability !== null && element("progress", { value: probability, ariaLabel: "Probability of Yes" }),
    probability !== null && element("small", {}, `P(Yes) ${probability.toFixed(2)}`),
    reasoning && element("details", {}, element("summary", {}, "Its reasoning"), element("blockquote", {}, reasoning)),
  ];
}

function choice(answer) {
  const likeliest = answer.probabilities.toSorted((a, b) => b.probability - a.probability).slice(0, MOST_BARS);
  return withBars(answer, answer.choice, `Confidence ${percent(answer.confidence)}`, likeliest);
}

function score(answer) {
  const detail = `Score ${answer.score.toFixed(2)}, from 0 to ${answer.probabilities.length - 1}`;
  return withBars(answer, answer.probabilities[Math.round(answer.score)].label, detail, answer.probabilities);
}

function withBars({ abstained, abstain_reason }, headline, detail, probabilities) {
  const bars = probabilities.flatMap(({ value, label = value, probability }) => [
    element("small", {}, `${label}: ${percent(probability)}`),
    element("progress", { value: probability, ariaLabel: `Probability of ${label}` }),
  ]);
  return [
    element("b", { className: "option" }, abstained ? "Abstain" : headline),
    element("p", {}, abstained ? noAnswer(abstain_reason) : detail),
    ...bars,
  ];
}
