// The small parts that every view is made of.

import { element } from "./dom.js";

export const button = (text, onclick, kind = "quiet") =>
  element("button", { type: "button", class: kind, "data-key": text, onclick }, text);

export const link = (text, href, kind) => element("a", { href, class: kind }, text);

export const buttons = (...children) => element("div", { class: "buttons" }, children);

export const hint = (...children) => element("p", { class: "hint" }, children);

export const badge = (text, kind = "") => element("span", { class: `badge ${kind}` }, text);

export const title = (...children) => element("h1", { tabindex: -1 }, children);

export const card = (heading, ...children) =>
  element("section", { class: "card", "data-key": heading }, heading && element("h2", {}, heading), children);

export const details = (summary, ...children) => element("details", {}, element("summary", {}, summary), children);

export const emptyState = (heading, text, ...actions) =>
  element("section", { class: "card empty" }, element("h2", {}, heading), element("p", {}, text), buttons(actions));

// The text stands in a node of its own, so that a select's options are no part of its name.
export const field = (text, control) => element("label", {}, element("span", {}, text), control);

export const input = (text, name, attributes = {}) => field(text, element("input", { name, ...attributes }));

export const textarea = (text, name, attributes = {}) => field(text, element("textarea", { name, rows: 2, ...attributes }));

export const check = (text, name, attributes = {}) =>
  element("label", { class: "check" }, element("input", { name, type: "checkbox", ...attributes }), text);

// `options` are pairs of a value and its text.
export function select(text, name, options, chosen, attributes = {}) {
  const nodes = options.map(([value, label]) => element("option", { value, selected: value === chosen }, label));
  return field(text, element("select", { name, "aria-label": text, ...attributes }, nodes));
}

// Each row has a `key` and its `cells`. On a phone it becomes a block, in which each cell shows its column's name.
export function table(label, columns, rows) {
  const cell = (content, index) => element("td", { "data-column": index ? columns[index] : null }, element("div", {}, content));
  const body = rows.map(({ key, cells, kind }) => element("tr", { "data-key": key, class: kind }, cells.map(cell)));
  const head = element("tr", {}, columns.map((column) => element("th", { scope: "col" }, column)));
  return element("table", { "aria-label": label }, element("thead", {}, head), element("tbody", {}, body));
}

const FOLDED = 280;

// A long text shows its start, and opens to show the rest.
export function longText(text) {
  const characters = [...text];
  if (characters.length <= FOLDED) return element("span", { class: "text" }, text);
  const start = element("span", { class: "start" }, `${characters.slice(0, FOLDED).join("")}… `);
  return element("details", { class: "long" }, element("summary", {}, start), element("span", { class: "text" }, text));
}
