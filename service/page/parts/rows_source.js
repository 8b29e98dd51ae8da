// Choosing the rows of a job: a new file with the way to read it, or one that was uploaded before.

import { say } from "../actions.js";
import { get, json } from "../api.js";
import { button, card, details, hint, input, select } from "../controls.js";
import { element, patch, slot } from "../dom.js";
import { counted, formatTime, TERMS } from "../labels.js";
import { filePreview } from "./preview.js";

const TYPES = [["predicate", "Yes or no"], ["choice", "One of several options"], ["score", "One of several ordered levels"]];
const OF_ONE_FILE = ["columns", "labels", "rows", "encoding", "choices"];

// `context` returns the form's `model` and `template`, which decide the columns that a file needs.
// `extra` are more controls for the card, and `type` is that of the questions. `firstFields` are fields that the rows must have.
export function rowsSource({ context, advice, extra, type = "predicate", firstFields = [] }) {
  const [chosen, earlier] = [slot(), slot()];
  const preview = filePreview(() => send("datasets/preview"), firstFields);
  const picker = element("input", { type: "file", "aria-label": "Data file", onchange: () => take(picker.files[0]) });
  const zone = element("label", { class: "drop" }, picker, element("b", {}, "Choose a data file"), " or drop it here", element("small", {}, advice));
  const options = input(`${TERMS.choices}, if the file has none`, "choices", { placeholder: "billing,delivery,other" });
  const reading = element("div", { class: "grid wide", hidden: firstFields.includes("verdicts") }, select(TERMS.type, "type", TYPES, type), options, extra);
  const manual = details(
    "More ways to read the file",
    element(
      "div",
      { class: "grid wide" },
      input(TERMS.columns, "columns", { placeholder: "question=data.text" }),
      input(TERMS.labels, "labels", { placeholder: "safe=no,unsafe=yes" }),
      input(TERMS.rows, "rows", { placeholder: "results.items" }),
      input(TERMS.encoding, "encoding", { placeholder: "Detected, or such as cp1250" }),
    ),
  );
  const first = card("Rows", zone, chosen, earlier, reading, manual);
  const valueOf = (name) => first.querySelector(`[name=${name}]`).value.trim();
  let [file, stored, datasets] = [null, null, []];

  // The file is copied, so what is uploaded is what the preview showed. The picker is emptied, since it would not tell
  // of the same file being chosen again after an edit.
  async function take(picked) {
    if (!picked) return;
    const copy = new File([await picked.arrayBuffer()], picked.name);
    picker.value = "";
    use(copy, null);
  }

  function use(newFile, newStored) {
    if (file) for (const name of OF_ONE_FILE) first.querySelector(`[name=${name}]`).value = "";
    [file, stored] = [newFile, newStored];
    preview.reset();
    render();
  }

  function render() {
    const remove = () => {
      use(null, null);
      picker.focus();
    };
    const listed = datasets.map(({ id, name, rows, created_at }) => [id, `${name}, ${counted(rows, "row")}, ${formatTime(created_at)}`]);
    const onchange = ({ target }) => use(null, datasets.find(({ id }) => id === target.value));
    patch(chosen, file && element("p", { class: "chosen" }, element("b", {}, file.name), button("Remove", remove)));
    patch(earlier, !file && listed.length > 0 && select("Or take an earlier upload", null, [["", "None"], ...listed], stored?.id ?? "", { onchange }));
    options.hidden = valueOf("type") === "predicate";
    manual.hidden = !file;
    preview.show(file, valueOf("type"));
  }

  async function send(path) {
    const { model, template } = await context();
    const isYesNo = valueOf("type") === "predicate";
    // What is typed wins over what was chosen in the preview.
    const keyOf = (pair) => pair.split("=")[0].trim().toLowerCase();
    const isTyped = (pair, name) => valueOf(name).split(",").some((typed) => typed.includes("=") && keyOf(typed) === keyOf(pair));
    const joined = (pairs, name) => [...pairs.filter((pair) => !isTyped(pair, name)), valueOf(name)].filter(Boolean).join(",");
    const fields = {
      model,
      template: typeof template === "object" && template ? JSON.stringify(template) : template,
      columns: joined(preview.columnPairs(), "columns"),
      labels: joined(preview.labelPairs(), "labels"),
      rows: valueOf("rows"),
      encoding: valueOf("encoding"),
      type: !isYesNo && valueOf("type"),
      choices: !isYesNo && valueOf("choices"),
    };
    const body = new FormData();
    body.append("file", file);
    for (const [name, value] of Object.entries(fields)) if (value) body.append(name, value);
    return json("POST", path, body);
  }

  // Return the stored dataset, after uploading it if it is new, or null if there is none.
  async function dataset({ needsLabels }) {
    if (!file) return stored;
    if (needsLabels && preview.lacksLabels()) throw new Error(`This needs labels, and ${file.name} shows none. Choose its label column above, or take another file.`);
    say(`Uploading ${file.name}…`);
    return send("datasets");
  }

  async function load() {
    datasets = (await get("datasets")).data.filter(({ columns }) => firstFields.every((field) => columns[field]));
    render();
  }

  for (const part of [reading, manual]) part.addEventListener("change", render);
  return { nodes: [first, preview.node], dataset, load, render, hasFile: () => Boolean(file), type: () => valueOf("type") };
}
