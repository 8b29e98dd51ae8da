// What an alignment's report says of its verifier: the test against a threshold, and the heads that it uses.

import { buttons, card, details, hint, link } from "../controls.js";
import { element, shape } from "../dom.js";
import { counted, decimal, percent, plain } from "../labels.js";
import { jobAddress } from "../routes.js";

const VERDICTS = {
  beat: ["good", "Better than a threshold"],
  tied: ["doubt", "No clear gain over a threshold"],
  lost: ["bad", "Worse than a threshold"],
  unmeasured: ["soft", "Not compared with a threshold"],
};
const REFIT_VERDICTS = {
  beat: ["good", "Better than the one before"],
  tied: ["doubt", "No clear gain over the one before"],
  lost: ["bad", "Worse than the one before"],
};
const TREATMENTS = { base: "The base", calibrated: "With a threshold", aligned_calibrated: "This verifier" };
const MEANINGS = [
  "Bias is accuracy on No items minus accuracy on Yes items. Zero is even, above zero favours No, and below zero favours Yes.",
  "AUROC is the chance that a Yes item scores above a No item. 0.5 is guessing, and 1 is perfect.",
  "The line on a bar is its 95% interval. No row was scored by a fit that had seen it.",
];

const reportOf = (job) => job?.result?.alignment ?? job?.result;

export function verdictCard(delta, job) {
  const test = reportOf(job)?.evaluation;
  if (!test) return card("Verdict", element("p", {}, plain(delta.summary ?? "Its test is not stored here.")), hint("To measure it, answer a file that has labels."));
  const headline = ([tone, text]) => element("p", { class: `verdict ${tone}` }, text);
  const isThreshold = delta.method === "calibrate" && test.verdict === "tied";
  const own = test.usable === false ? ["bad", "Cannot be told from chance"] : isThreshold ? ["doubt", "It is a fitted threshold"] : VERDICTS[test.verdict];
  const isRefit = job.type === "refit";
  return card(
    "Verdict",
    headline(isRefit && test.usable !== false ? refitVerdict(job.result) : own),
    isRefit && element("p", {}, plain(job.result.summary)),
    element("p", {}, plain(test.summary)),
    figures(test),
    details("What the figures mean", MEANINGS.map((text) => hint(text))),
    buttons(link("Full report", jobAddress(job.id, "report"), "button quiet"), link("Its errors", jobAddress(job.id, "rows", { show: "errors" }), "button quiet")),
  );
}

// Whoever reads a refit is deciding whether to promote it, so its rival is the verifier that it would replace.
function refitVerdict({ verdict, original }) {
  const hasForgotten = original?.gain.high < 0 && verdict !== "lost";
  return hasForgotten ? ["bad", "Worse than the one before on the original rows"] : REFIT_VERDICTS[verdict];
}

function figures(test) {
  const isError = test.figure === "mae";
  const intervalOf = (name) => (test.figure ? test.intervals[name] : test.intervals[name]?.accuracy);
  const names = Object.keys(TREATMENTS).filter(intervalOf);
  if (!names.length) return null;
  const most = isError ? Math.max(...names.map((name) => intervalOf(name).high)) || 1 : 1;
  const extras = test.figure ? [] : [["Bias", "bias"], ["AUROC", "auroc"]];
  const row = (name) => {
    const { value, low, high } = intervalOf(name);
    const at = (share) => `${(100 * share) / most}%`;
    const bar = element("span", { class: "bar" }, element("i", { style: `width:${at(value)}` }), element("b", { style: `left:${at(low)};width:${at(high - low)}` }));
    const cells = [[element("span", { class: "value" }, isError ? decimal(value) : percent(value)), bar], ...extras.map(([, figure]) => decimal(test[name][figure], 2, figure === "bias" ? "exceptZero" : "auto"))];
    return element("tr", { class: name }, element("th", { scope: "row" }, TREATMENTS[name]), cells.map((cell) => element("td", {}, element("div", {}, cell))));
  };
  const columns = [counted(test.items, "item"), isError ? "Mean error" : "Accuracy", ...extras.map(([text]) => text)];
  return element("table", { class: "figures" }, element("thead", {}, element("tr", {}, columns.map((text) => element("th", { scope: "col" }, text)))), element("tbody", {}, names.map(row)));
}

export function headsCard(delta, job) {
  const report = reportOf(job);
  const { heads = [], read_heads = [], readout } = report ?? {};
  const relied = read_heads.toSorted((a, b) => b.share - a.share).slice(0, 5);
  const sentences = [
    delta.heads > 0 && `It tunes the query and key weights of ${counted(delta.heads, "head")}.`,
    readout && `It reads the answer from the heads of layers ${readout.first_layer} to ${readout.last_layer}.`,
    !readout && delta.method.endsWith("readout") && "It reads the answer from the heads.",
    relied.length > 0 && `It relies most on ${relied.map(({ layer, head }) => `${layer}.${head}`).join(", ")}, as layer and head.`,
  ].filter(Boolean);
  const nas = report?.evaluation?.head_nas?.base;
  return card("Heads", element("p", {}, sentences.join(" ") || "It changes no head and reads none."), nas?.length > 0 && heatMap(nas, [...heads, ...relied]));
}

const [LEFT, WIDTH, BOTTOM] = [24, 416, 16];

// Layers run from left to right. A head is darker the more it leans, which is its NAS.
function heatMap(nas, marked) {
  const width = Math.min(WIDTH / nas.length, 28);
  const height = Math.min(width, 180 / nas[0].length);
  const most = Math.max(...nas.flat().map(Math.abs)) || 1;
  const box = (layer, head) => ({ x: LEFT + layer * width, y: 1 + head * height, width: width - 1, height: height - 1 });
  const cells = nas.flatMap((heads, layer) =>
    heads.map((value, head) => shape("rect", { ...box(layer, head), class: value > 0 ? "no" : "yes", "fill-opacity": 0.06 + 0.94 * Math.sqrt(Math.abs(value) / most) })),
  );
  const bottom = nas[0].length * height;
  const ticks = (count, make) => [...Array(count).keys()].filter((number) => number % Math.ceil(count / 8) === 0).map(make);
  const chart = shape(
    "svg",
    { viewBox: `0 0 ${LEFT + WIDTH} ${bottom + BOTTOM}`, class: "heads", role: "img", "aria-label": "Each head's lean in the base, by layer" },
    cells,
    marked.map(({ layer, head }) => shape("rect", { ...box(layer, head), class: "marked" })),
    ticks(nas.length, (layer) => shape("text", { x: LEFT + (layer + 0.5) * width, y: bottom + 12, "text-anchor": "middle" }, layer)),
    ticks(nas[0].length, (head) => shape("text", { x: LEFT - 5, y: (head + 0.5) * height + 4, "text-anchor": "end" }, head)),
  );
  const caption = `Layers run across and heads down. Orange heads of the base attend more to No, and blue ones to Yes.${marked.length ? " The framed ones are the verifier's." : ""}`;
  return element("figure", {}, chart, element("figcaption", {}, caption));
}
