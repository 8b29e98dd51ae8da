// The buttons that open a dialog: to rename, delete, export and refit.

import { openDialog } from "../actions.js";
import { call } from "../api.js";
import { button, check, details, hint, input, select } from "../controls.js";
import { element } from "../dom.js";
import { counted, fileNames, modelTitle, TERMS } from "../labels.js";
import { go, jobAddress } from "../routes.js";
import { may } from "../state.js";
import { submitJob } from "../submit.js";

export function renameButton(path, title, current) {
  const rename = ({ name }) => call("PATCH", path, { name: name.trim() || null });
  return button("Rename", () => openDialog(`Rename ${title}`, "Save", rename, input("New name", "name", { value: current ?? "" })));
}

// `after` is the address to go to once it is gone.
export function deleteButton(path, title, consequence, after, text = "Delete") {
  const remove = async () => {
    await call("DELETE", path);
    if (after) go(after);
  };
  return may("admin") && button(text, () => openDialog(`Delete ${title}?`, "Delete for good", remove, element("p", {}, consequence)), "quiet danger");
}

const hasReadout = (delta) => delta.method.endsWith("readout");
const FORMATS = {
  merged: "A merged checkpoint, for vLLM, SGLang and transformers",
  gguf: "A GGUF file, for llama.cpp and Ollama",
  peft: "A LoRA adapter, which is small",
};

// `maker` is the job that made the delta, if that is still stored.
export function exportButton(delta, maker) {
  // A choice or a score takes a prompt for each option, unless a read-out was fitted to fixed ones.
  if (delta.type !== "predicate" && !(hasReadout(delta) && delta.values.length)) return null;
  const start = async ({ format, rows }) => {
    const job = await submitJob({ type: "export", model: delta.id, dataset: rows ? maker.dataset : null, options: { format } });
    go(jobAddress(job.id));
  };
  const open = () => {
    const formats = Object.keys(FORMATS).filter((format) => format !== "peft" || !hasReadout(delta));
    const radios = formats.map((value, index) => check(FORMATS[value], "format", { type: "radio", value, checked: !index }));
    const own = maker?.dataset ? [["own", fileNames(maker) || "The rows that it was fitted on"]] : [];
    openDialog(`Export ${modelTitle(delta.id)}`, "Start the export", start, radios, select("Check it on", "rows", [...own, ["", "The built-in set"]]));
  };
  return button("Export", open);
}

export function refitButton({ model, labelled }) {
  const start = async ({ feedback_only }) => {
    const job = await submitJob({ type: "refit", model, name: `${modelTitle(model)}, refitted`, options: feedback_only ? { feedback_only: true } : {} });
    go(jobAddress(job.id));
  };
  const text = `This fits a new verifier to the ${counted(labelled, "label")} and the original rows, and compares it with the present one. No alias moves.`;
  const rest = () => [element("p", {}, text), labelled < 100 && hint("About a hundred labels work well."), details("Options", check(TERMS.feedback_only, "feedback_only"))];
  return button("Refit", () => openDialog(`Refit ${modelTitle(model)}`, "Start the refit", start, rest()));
}
