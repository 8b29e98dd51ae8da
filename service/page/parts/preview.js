// The first items of the chosen file as a table, with the controls that correct its columns and labels.

import { fixButtons } from "../actions.js";
import { card, hint, longText, select, table } from "../controls.js";
import { element, patch, slot } from "../dom.js";
import { capitalise, plain } from "../labels.js";

const TEXT_FIELDS = ["question", "context", "candidate"];
const TYPE_FIELDS = { predicate: "answer", choice: "choices", score: "levels" };
const OFF = "\0off";

// `read` asks the service how it would read the file. The corrections belong to one file, and `reset` drops them.
// `firstFields` are fields that only this form reads.
export function filePreview(read, firstFields) {
  const node = slot();
  const [columns, labels] = [new Map(), new Map()];
  let latest = 0;
  let last;

  // A reply is dropped if a later request has been sent.
  async function show(file, type) {
    const own = ++latest;
    if (!file) return patch(node);
    if (!node.hasChildNodes()) patch(node, card("The first rows", hint(`Reading ${file.name}…`)));
    node.ariaBusy = "true";
    const preview = await read().catch(({ message, param }) => ({ ...last, items: [], notes: [], warnings: [], error: message, param }));
    if (own !== latest) return;
    last = preview;
    const again = () => show(file, type);
    patch(node, card("The first rows", describe(preview, type, { columns, labels, firstFields, again, form: node.closest("form") })));
    node.ariaBusy = "false";
  }

  function reset() {
    columns.clear();
    labels.clear();
    last = undefined;
    patch(node);
  }

  // A name in quotes may hold any character.
  const columnPairs = () => [...columns].map(([field, name]) => `${field}=${name === OFF ? "" : JSON.stringify(name)}`);
  const labelPairs = () => [...labels].map(([value, meaning]) => `${value}=${meaning}`);
  const lacksLabels = () => node.ariaBusy === "false" && last?.items.length > 0 && last.items.every(({ label }) => label === null) && !last.columns.label;
  return { node, show, reset, columnPairs, labelPairs, lacksLabels };
}

function describe({ names = [], columns = {}, fields = [], labels = {}, items, notes, warnings, error, param }, type, corrections) {
  const chooser = (text, key, options, found, chosen) => {
    const onchange = ({ target: { value } }) => {
      if (value) chosen.set(key, value);
      else chosen.delete(key);
      corrections.again();
    };
    const label = select(text, null, options, chosen.get(key) ?? found ?? "", { onchange });
    label.dataset.key = text;
    return label;
  };
  const columnChooser = (field) => {
    // A column that was only detected stands apart from the same one chosen, since choosing it settles a doubt.
    const known = [...new Set([...names, columns[field]].filter(Boolean))].map((name) => [name, name]);
    const detected = corrections.columns.has(field) ? "Detect it" : columns[field] ? `${columns[field]} (detected)` : "None found";
    return chooser(`${capitalise(field)} column`, field, [["", detected], ...known, [OFF, "Use none"]], "", corrections.columns);
  };
  const meanings = type === "predicate" ? ["yes", "no"] : (items[0]?.options ?? []);
  const meaningChooser = ([value, meaning]) => {
    const words = [...new Set([...meanings, meaning, "skip"].filter(Boolean))].map((word) => [word, capitalise(word)]);
    return chooser(`“${value}” means`, value, [["", meaning ? "Detect it" : "Choose"], ...words], meaning, corrections.labels);
  };
  // What a label's value means belongs to its column.
  const labelColumn = columnChooser("label");
  const choose = labelColumn.control.onchange;
  labelColumn.control.onchange = (event) => {
    corrections.labels.clear();
    choose(event);
  };
  const mappable = names.length ? [corrections.firstFields.map(columnChooser), (fields.length ? fields : TEXT_FIELDS).map(columnChooser), labelColumn, [TYPE_FIELDS[type], "group"].map(columnChooser)] : [];
  return [
    element("div", { class: "grid", "data-key": "columns" }, mappable),
    element("div", { class: "grid", "data-key": "labels" }, Object.entries(labels).map(meaningChooser)),
    error && element("div", { class: "error", role: "alert" }, element("p", {}, plain(error)), fixButtons(corrections.form, { message: error, param })),
    warnings.map((text) => element("p", { class: "warning" }, plain(text))),
    items.length > 0 && itemTable(items),
    notes.map((text) => hint(plain(text))),
  ];
}

function itemTable(items) {
  const names = [...new Set(items.flatMap(({ texts }) => Object.keys(texts)))];
  const hasOptions = items.some(({ options }) => options.length);
  const rows = items.map(({ texts, options, label }, index) => {
    const word = typeof label === "boolean" ? (label ? "Yes" : "No") : label;
    const cells = [...names.map((name) => longText(texts[name] ?? "")), ...(hasOptions ? [longText(options.join(" | "))] : [])];
    return { key: index + 1, cells: [...cells, element("b", { class: "label" }, word ?? "No label")] };
  });
  return element("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": "Preview" }, table("The first rows", [...names.map(capitalise), ...(hasOptions ? ["Options"] : []), "Label"], rows));
}
