// Each served name's traffic beside its figures at fitting, with the buttons that review and refit it.

import { actionButton } from "../actions.js";
import { call, json } from "../api.js";
import { percent, shareChart } from "../charts.js";
import { openReview } from "../dialogs/review.js";
import { $, button, element, showList } from "../dom.js";
import { formatTime, joinParts, modelLabel } from "../labels.js";
import { may } from "../state.js";
import { submitJob } from "../submit.js";

const section = $("#drift");
const CHARTS = { yes: "Yes", abstained: "Abstained", out_of_domain: "Out of domain", accuracy: "Right, on review" };
let models = [];

export async function load() {
  const { data } = await json("GET", "drift");
  models = data.map((one) => ({ ...one, id: one.model })).toSorted((a, b) => a.id.localeCompare(b.id));
}

export function render() {
  showList($("ul", section), models, (one) => ({ text: describe(one), buttons: buttons(one) }));
}

function describe({ model, drifted, reasons, recent, shares, at_fitting, history, labelled, reviewed, true_yes_share: share }) {
  const charts = Object.entries(CHARTS).map(([name, title]) => shareChart(title, name, history, recent[name], at_fitting?.[name]));
  if (history.some((period) => period.fallback)) {
    const periods = history.map((period) => ({ fallback: 0, ...period }));
    charts.push(shareChart("Answered by the fallback", "fallback", periods, recent.fallback ?? 0));
  }
  const total = history.reduce((sum, period) => sum + period.items, 0);
  return [
    element("h3", {}, modelLabel(model), " ", drifted && element("span", { className: "status failed" }, "drift")),
    ...reasons.map((reason) => element("p", { className: "warning" }, reason)),
    element("div", { className: "charts" }, ...charts),
    ...["choice", "score"].filter((type) => shares[type]).map((type) => element("p", {}, describeShares(type, shares[type]))),
    share && element("p", {}, `The true share of Yes is about ${percent(share.value)} (${percent(share.low)} to ${percent(share.high)}).`),
    element(
      "small",
      {},
      joinParts(
        history.length && `${total.toLocaleString()} decisions since ${formatTime(history[0].start)}`,
        `${labelled} labelled, ${reviewed} at random`,
        `“Now” is the last ${recent.items}, or for reviews the whole period, and a dashed line is the figure at fitting`,
      ),
    ),
  ];
}

function describeShares(type, shares) {
  const largest = Object.entries(shares).toSorted((a, b) => b[1] - a[1]).slice(0, 10);
  return `The last ${type}s: ${largest.map(([answer, share]) => `${answer} ${percent(share)}`).join(", ")}.`;
}

function buttons({ model, labelled, drifted }) {
  const refit = async (say) => {
    await submitJob({ type: "refit", model });
    say("The refit is in the list of jobs. When it has ended, read its report and promote it if it is better.");
    $("#jobs").scrollIntoView();
  };
  return [
    may("review") && button("Review", () => openReview(model)),
    may("jobs") && may("review") && labelled > 0 && actionButton(section, "Refit", refit),
    may("admin") && drifted && actionButton(section, "Accept these shares", () => call("DELETE", `drift?${new URLSearchParams({ model })}`)),
  ];
}
