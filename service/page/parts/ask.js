// The form that puts one item to a served name and to its base, and shows the request that a program would send.

import { actionButton, form, say } from "../actions.js";
import { json } from "../api.js";
import { button, buttons, card, details, hint, input, select, textarea } from "../controls.js";
import { element, patch } from "../dom.js";
import { capitalise, TERMS } from "../labels.js";
import { findServed, state } from "../state.js";
import { answerCard } from "./answers.js";

const TYPES = [["predicate", "Yes or no"], ["choice", "One of several options"], ["score", "One of several ordered levels"]];
export const SPLITS = [["", "No"], ["any", "Yes if any part says Yes"], ["all", "Yes if all parts say Yes"]];

// `examples` are the texts of some rows that the verifier was tested on. Return the cards to try it and to call it.
export function askCards(name, served, examples) {
  const hasLayout = served.fields.length > 0;
  const names = hasLayout ? served.fields : ["question", "context", "candidate"];
  const answers = element("div", { class: "answers", "aria-live": "polite" });
  const request = element("pre", { tabindex: 0, role: "group", "aria-label": "A request to copy" });
  const options = textarea("Options, one on each line, with levels from the lowest up", "choices", { rows: 3 });
  options.control.value = served.values.join("\n");
  let next = 0;

  // A field of a layout may have any name, such as "type" or "submit", so its box goes by its place.
  const boxOf = (field) => node.elements[`text${names.indexOf(field)}`];
  const box = (field, text, attributes) => textarea(text, `text${names.indexOf(field)}`, attributes);

  // Return the request, and the text in it that the service splits if it is too long.
  function read({ type = served.type, choices, chunk, reason }, placeholder = "") {
    const texts = Object.fromEntries(names.map((field) => [field, boxOf(field).value.trim()]));
    const lines = served.values.length ? served.values : (choices ?? "").split("\n").filter((line) => line.trim());
    const listed = { choice: { choices: lines.map((value) => ({ value })) }, score: { levels: lines.map((label) => ({ label })) } }[type];
    const asked = hasLayout ? {} : { instructions: texts.question || placeholder, candidate: texts.candidate || undefined };
    const given = hasLayout ? Object.fromEntries(names.map((field) => [field, texts[field] || placeholder])) : texts.context;
    const longest = Object.values(texts).reduce((a, b) => ([...b].length > [...a].length ? b : a));
    const body = { model: name, input: given, questions: [{ type, ...asked, ...listed }], chunk: chunk || undefined, reason: Number(reason) || undefined };
    return [body, texts.context ?? longest];
  }

  function showRequest() {
    const fields = Object.fromEntries(new FormData(node));
    options.hidden = (fields.type ?? served.type) === "predicate" || served.values.length > 0;
    patch(request, curlCommand(read(fields, "…")[0]));
  }

  async function ask(fields) {
    const [body, longText] = read(fields);
    patch(answers);
    // Nobody chose to ask the base, so its answer is no traffic. The service grants that to an admin's key.
    const peer = comparableBase(served);
    const compared = peer && json("POST", "decisions", { ...body, model: peer }, { headers: { "X-Nasa-Probe": "1" } });
    const [own, base] = await Promise.allSettled([json("POST", "decisions", body), compared]);
    patch(answers, [own.value, base.value].filter(Boolean).map((reply) => answerCard(reply, longText)));
    if (own.reason) throw own.reason;
    if (base.reason) throw Object.assign(base.reason, { message: `The base gave no answer. ${base.reason.message}` });
  }

  function fillIn() {
    const texts = examples[next++ % examples.length];
    for (const field of names) boxOf(field).value = texts[field] ?? "";
    if (!hasLayout && (texts.context || texts.candidate)) boxOf("context").closest("details").open = true;
    patch(answers);
    node.dispatchEvent(new Event("input"));
  }

  const boxes = hasLayout
    ? names.map((field) => box(field, capitalise(field)))
    : [box("question", "Question", { required: true, placeholder: examples[0]?.question ?? "Is Oslo in Norway?" }), details("Context, or an answer to verify", box("context", TERMS.input), box("candidate", TERMS.candidate))];
  const node = form(
    { oninput: showRequest },
    ask,
    boxes,
    !served.delta && select("Kind of answer", "type", TYPES),
    options,
    // Only a base is let reason, since a delta holds just for the way that it was fitted.
    details("More", select(TERMS.chunk, "chunk", SPLITS), !served.delta && input(TERMS.reason, "reason", { type: "number", min: 1, max: 65536 })),
    buttons(element("button", {}, "Ask"), examples.length > 0 && button("Fill in a test row", fillIn)),
  );
  if (!hasLayout && (examples[0]?.context || examples[0]?.candidate)) boxOf("context").closest("details").open = true;
  showRequest();
  const note = hint("It follows what you type above.", state.access.keys && " Put a key with the decide scope in NASA_API_KEY.");
  return [card("Try it", node, answers), card("Call it", note, request, buttons(actionButton("Copy the request", () => copy(request))))];
}

// A base is served under its own template, so it can be compared only with a delta that takes the same fields.
// An export on another server has no base beside it.
function comparableBase({ delta, base, fingerprint, fields }) {
  const peer = delta && findServed(base);
  return peer && peer.fingerprint === fingerprint && String(peer.fields) === String(fields) ? peer.id : null;
}

function curlCommand(body) {
  const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const key = state.access.keys ? ['-H "Authorization: Bearer $NASA_API_KEY"'] : [];
  const url = new URL("v1/decisions", location.href).href;
  return [`curl -s ${quote(url)}`, "-H 'Content-Type: application/json'", ...key, `-d ${quote(JSON.stringify(body))}`].join(" \\\n  ");
}

// The clipboard is open to a page only on HTTPS and localhost.
async function copy(node) {
  getSelection().selectAllChildren(node);
  await navigator.clipboard?.writeText(node.textContent);
  say(navigator.clipboard ? "The request is copied." : "The request is selected. Press Ctrl+C to copy it.");
}
