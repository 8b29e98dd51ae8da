// Starting the job that exports a delta for another server.

import { $, button } from "../dom.js";
import { fileNames } from "../labels.js";
import { state } from "../state.js";
import { submitJob } from "../submit.js";
import { openForm } from "./dialog.js";

const hasReadout = (delta) => delta.method.endsWith("readout");

// A choice or a score takes a prompt for each option, unless a read-out was fitted to fixed ones.
export const isExportable = (delta) => delta.type === "predicate" || (hasReadout(delta) && delta.values.length > 0);

export function exportButton(delta) {
  return button("Export", () => {
    const dialog = $("#export");
    const maker = state.jobs.find((job) => job.type === "align" && job.delta === delta.id && job.dataset);
    const own = maker ? [new Option(fileNames(maker) || "The rows that it was fitted on", "own")] : [];
    $("select", dialog).replaceChildren(...own, new Option("The built-in set", ""));
    $("[value=peft]", dialog).disabled = hasReadout(delta);

    openForm(dialog, { format: hasReadout(delta) ? "merged" : "peft" }, async ({ format, rows }) => {
      await submitJob({ type: "export", model: delta.id, dataset: rows ? maker.dataset : null, options: { format } });
      $("#jobs").scrollIntoView();
    });
  });
}
