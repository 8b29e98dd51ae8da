// Showing the view that the address names, and keeping it current.
//
// A view is a function of the route. It returns its `node`, and perhaps:
//   refresh()      loads and shows what may have changed. It returns true while a job is under way.
//   isUnsaved()    true if a reload would lose something that is hard to make again.
//   close()        undoes what the view set up outside its node.
//   followsQuery   true if `refresh` reads the address's query, so that a change to it needs no new view.

import { checkAccess, keyView } from "./access.js";
import { clearMessages } from "./actions.js";
import { hint, link, title } from "./controls.js";
import { $, element, patch } from "./dom.js";
import { draftView } from "./drafts.js";
import { plain } from "./labels.js";
import { currentRoute } from "./routes.js";
import { loadState, may, state } from "./state.js";
import { answerView, judgeView, newVerifierView } from "./views/import.js";
import { jobView } from "./views/job.js";
import { jobsView } from "./views/jobs.js";
import { reviewListView, reviewView } from "./views/review.js";
import { verifierView } from "./views/verifier.js";
import { verifiersView } from "./views/verifiers.js";

// Each first part of an address, with the scope that it needs, its view, and its view of one thing.
const VIEWS = new Map([
  ["verifiers", [null, verifiersView, verifierView]],
  ["new", ["jobs", newVerifierView]],
  ["answer", ["jobs", answerView]],
  ["judge", ["jobs", judgeView]],
  ["jobs", ["jobs", jobsView, jobView]],
  ["review", ["review", reviewListView, reviewView]],
]);
const BUSY_MS = 700;
const IDLE_MS = 5000;
let shown = {};
let timer;
let latest = 0;

const closedView = (heading, text) => ({ node: element("div", {}, title(heading), hint(text, " ", link("Go to the verifiers.", "#/"))) });

function viewOf(route) {
  if (!state.access) return keyView();
  const [scope, ofAll, ofOne] = VIEWS.get(route.parts[0] ?? "verifiers") ?? [];
  const view = route.parts.length > 1 ? ofOne : ofAll;
  if (!view) return closedView("There is no such page", "The address may be cut short.");
  return scope && !may(scope) ? closedView("This key may not open that", `It needs the ${scope} scope.`) : (draftView(route) ?? view(route));
}

function mount(view, route, identity) {
  shown.view?.close?.();
  shown = { view, identity };
  $("#view").replaceChildren(view.node);
  const section = route.parts[0] === "verifiers" ? "" : (route.parts[0] ?? "");
  for (const one of document.querySelectorAll("header nav a")) one.ariaCurrent = one.hash === `#/${section}` ? "page" : null;
  scrollTo(0, 0);
  ($("#view [autofocus]") ?? $("#view h1"))?.focus({ preventScroll: true });
}

// A later call overtakes this one, which then shows nothing.
async function show() {
  clearTimeout(timer);
  const own = ++latest;
  const route = currentRoute();
  let [trouble, isBusy] = [null, false];
  try {
    await checkAccess();
    if (state.access) trouble = await loadState();
    if (own !== latest) return;
    const identify = (view) => JSON.stringify([state.access, route.path, view?.followsQuery || route.query]);
    const view = identify(shown.view) === shown.identity ? shown.view : viewOf(route);
    try {
      isBusy = await view.refresh?.();
    } finally {
      if (own === latest && view !== shown.view) mount(view, route, identify(view));
      else if (view !== shown.view) view.close?.();
    }
  } catch (error) {
    trouble = error;
  }
  if (own !== latest) return;
  document.title = [$("#view h1")?.firstChild?.textContent, "nasa-align"].filter(Boolean).join(" · ");
  patch($("#trouble"), trouble && plain(trouble.message));
  if (!document.hidden) timer = setTimeout(show, isBusy ? BUSY_MS : IDLE_MS);
}

addEventListener("hashchange", () => {
  clearMessages();
  $("dialog")?.close();
  show();
});
addEventListener("beforeunload", (event) => shown.view?.isUnsaved?.() && event.preventDefault());
document.addEventListener("changed", show);
document.addEventListener("visibilitychange", show);
show();
