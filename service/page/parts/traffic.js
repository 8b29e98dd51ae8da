// A served name's traffic: its shares over time, its drift, and the way from reviews to a refit.

import { actionButton } from "../actions.js";
import { call } from "../api.js";
import { badge, buttons, hint, link } from "../controls.js";
import { element, shape } from "../dom.js";
import { counted, formatTime, modelTitle, percent } from "../labels.js";
import { reviewAddress } from "../routes.js";
import { may } from "../state.js";
import { refitButton } from "./dialogs.js";

const CHARTS = { yes: "Yes", abstained: "Abstained", out_of_domain: "Unlike its rows", accuracy: "Right, on review", fallback: "Sent to the fallback" };
const [LEFT, WIDTH, TOP, HEIGHT] = [36, 226, 16, 76];
const [HOUR, DAY] = [3600, 86_400];

// `moves` are those of the alias that has this traffic, if it is one.
export function trafficBlock(drift, moves) {
  const { model, drifted, reasons, history, shares, true_yes_share: share } = drift;
  const total = history.reduce((sum, period) => sum + period.items, 0);
  const names = Object.keys(CHARTS).filter((name) => history.some((period) => period[name] != null));
  return element(
    "div",
    { class: "block", "data-key": model },
    element("h3", {}, `Asked as ${modelTitle(model)}`, drifted && badge("drift", "bad")),
    reasons.map((reason) => element("p", { class: "warning" }, reason)),
    element("div", { class: "charts" }, names.map((name) => shareChart(name, drift, moves))),
    hint(
      total ? `${counted(total, "decision")} since ${formatTime(history[0].start)}. Each dot is the share in one period.` : "There is no decision in this time.",
      total > 0 && drift.at_fitting && " A dashed line is the share at fitting.",
      total > 0 && moves.length > 0 && " An upright line is a move of the alias.",
    ),
    ["choice", "score"].filter((type) => shares[type]).map((type) => element("p", {}, describeShares(type, shares[type]))),
    share && element("p", {}, `The true share of Yes is about ${percent(share.value)} (${percent(share.low)} to ${percent(share.high)}).`),
    may("review") && element("p", {}, describeLabels(drift)),
    buttons(
      reviewActions(drift),
      may("admin") && drifted && actionButton("Accept these shares", () => call("DELETE", `drift?${new URLSearchParams({ model })}`)),
    ),
  );
}

export function describeLabels({ labelled, labels_to_refit: needed }) {
  const rest = labelled < needed ? ` A refit needs ${needed}, so review ${needed - labelled} more.` : "";
  return `${counted(labelled, "decision")} labelled.${rest}`;
}

export const canRefit = (drift) => may("jobs") && may("review") && drift.labelled >= drift.labels_to_refit;

const reviewActions = (drift) => [may("review") && link("Review", reviewAddress(drift.model), "button quiet"), canRefit(drift) && refitButton(drift)];

function describeShares(type, shares) {
  const largest = Object.entries(shares).toSorted((a, b) => b[1] - a[1]).slice(0, 10);
  return `The last ${type}s: ${largest.map(([answer, share]) => `${answer} ${percent(share)}`).join(", ")}.`;
}

// The caption gives the last dot's own figure, so the two cannot disagree.
function shareChart(name, { history, at_fitting }, moves) {
  const periods = history.map((period) => ({ fallback: 0, ...period })).filter((period) => period[name] != null);
  const fitted = at_fitting?.[name];
  const last = Date.now() / 1000;
  const first = Math.min(history[0].start, last - HOUR);
  const x = (seconds) => LEFT + WIDTH * Math.min((seconds - first) / (last - first), 1);
  const y = (share) => TOP + HEIGHT * (1 - share);
  const level = (share, kind) => shape("path", { class: kind, d: `M${LEFT} ${y(share)}h${WIDTH}` });
  const clock = new Intl.DateTimeFormat([], last - first > 2 * DAY ? { month: "short", day: "numeric" } : { timeStyle: "short" });
  const tick = (anchor, index) => {
    const seconds = first + (index * (last - first)) / 2;
    return shape("text", { class: "time", x: x(seconds), y: y(0) + 15, "text-anchor": anchor }, clock.format(seconds * 1000));
  };
  const dot = (one) => shape("circle", { cx: x(one.start), cy: y(one[name]), r: periods.length > 12 ? 1.5 : 3 }, shape("title", {}, `From ${formatTime(one.start)}: ${percent(one[name])}`));
  const mark = ({ moved_at, version, target }) =>
    shape(
      "g",
      { class: "move" },
      shape("title", {}, `${formatTime(moved_at)}: moved to ${modelTitle(target)}`),
      shape("path", { d: `M${x(moved_at)} ${TOP - 3}v${HEIGHT + 3}` }),
      shape("text", { x: x(moved_at), y: TOP - 6, "text-anchor": "middle" }, `v${version}`),
    );
  const caption = `${percent(periods.at(-1)[name])} in the last period${fitted == null ? "" : `, ${percent(fitted)} at fitting`}`;
  const chart = shape(
    "svg",
    { viewBox: "0 0 274 112", role: "img", "aria-label": `${CHARTS[name]}: ${caption}` },
    [0, 0.5, 1].map((share) => [level(share, "rule"), shape("text", { x: LEFT - 6, y: y(share) + 4, "text-anchor": "end" }, percent(share))]),
    ["start", "middle", "end"].map(tick),
    fitted != null && level(fitted, "fitted"),
    moves.filter((move) => move.moved_at >= first).map(mark),
    shape("polyline", { points: periods.map((one) => `${x(one.start)},${y(one[name])}`).join(" ") }),
    periods.map(dot),
  );
  return element("figure", {}, element("figcaption", {}, element("b", {}, CHARTS[name]), " ", caption), chart);
}
