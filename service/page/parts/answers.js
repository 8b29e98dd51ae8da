// The card that shows one model's answer.

import { details } from "../controls.js";
import { element } from "../dom.js";
import { capitalise, confidence, decimal, plain } from "../labels.js";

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

// `longText` is the text that the service splits if it is too long.
export function answerCard({ delta, warnings, answers: [answer] }, longText) {
  const byBase = answer.answered_by === "base" && !answer.abstain_reason;
  const speaker = !delta ? "The base, not calibrated" : byBase ? "This verifier, answered by the base" : "This verifier";
  return element(
    "div",
    { class: "answer" },
    element("h3", {}, answer.answered_by === "fallback" ? "Answered by the fallback" : speaker),
    answer.type === "predicate" ? yesOrNo(answer) : options(answer),
    answer.part && settlingPart(answer.part, longText),
    warnings.map((text) => element("p", { class: "warning" }, plain(text))),
  );
}

// The service counts characters as code points, which is how a string is spread.
const settlingPart = ({ index, count, start, end }, text) =>
  details(`Part ${index + 1} of ${count} settled it`, element("blockquote", {}, [...text].slice(start, end).join("")));

function yesOrNo({ decision, probability, confidence: share, abstain_reason, reasoning }) {
  const sureness = share === null ? "The judge gives no probabilities." : `Confidence ${confidence(share)}`;
  return [
    element("b", { class: decision }, capitalise(decision)),
    element("p", {}, abstain_reason ? noAnswer(abstain_reason) : sureness),
    probability !== null && [
      element("progress", { value: probability, "aria-label": "Probability of Yes" }),
      element("small", {}, `P(Yes) ${decimal(probability)}`),
    ],
    reasoning && details("Its reasoning", element("blockquote", {}, reasoning)),
  ];
}

// The headline is the likeliest option. A score's mean can lie on a level that is unlikely itself.
function options({ type, score, probabilities, abstained, abstain_reason }) {
  const all = probabilities.map(({ value, label = value, probability }) => ({ label: String(label), probability }));
  const ranked = all.toSorted((a, b) => b.probability - a.probability);
  const mean = type === "score" ? `. The mean level is ${decimal(score)}, from 0 to ${all.length - 1}` : "";
  const bar = ({ label, probability }) => [
    element("small", {}, `${label}: ${confidence(probability)}`),
    element("progress", { value: probability, "aria-label": `Probability of ${label}` }),
  ];
  return [
    element("b", { class: "option" }, abstained ? "Abstain" : ranked[0].label),
    element("p", {}, abstained ? noAnswer(abstain_reason) : `Confidence ${confidence(ranked[0].probability)}${mean}`),
    (type === "score" ? all : ranked).map(bar),
  ];
}
