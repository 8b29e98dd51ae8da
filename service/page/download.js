// Saving the service's files under the names that the page shows. They are fetched first, since a link cannot send the key.

import { say } from "./actions.js";
import { call } from "./api.js";
import { element } from "./dom.js";

const KEEP_MS = 60_000; // the browser reads the blob some time after the click

export async function download(path, title, ending) {
  say(`Downloading ${title}…`);
  const response = await call("GET", path);
  const blob = await response.blob().catch(() => {
    throw new Error(`The download of ${title} broke off, or there is no room for it. Try again.`);
  });
  ending ??= /\.(\w+)"$/.exec(response.headers.get("Content-Disposition"))[1];
  const name = `${title.replace(/[^\p{L}\p{N}@]+/gu, "-").replace(/^-|-$/g, "").slice(0, 100) || "download"}.${ending}`;
  // Excel reads a table as UTF-8 only if it begins with a byte order mark.
  const hasMark = new Uint8Array(await blob.slice(0, 3).arrayBuffer()).join() === "239,187,191";
  const href = URL.createObjectURL(["csv", "tsv"].includes(ending) && !hasMark ? new Blob(["\ufeff", blob]) : blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_MS);
  say(`Downloaded ${name}.`);
}
