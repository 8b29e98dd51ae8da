// Building the page. Text goes in only as text nodes, never as markup.

export const $ = (selector, within = document) => within.querySelector(selector);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export const button = (text, onclick) => element("button", { type: "button", className: "quiet", onclick }, text);

// Render `entries` into `list`. Only the entries that changed are touched, so that the focus stays where it is.
export function showList(list, entries, build) {
  const old = new Map([...list.children].map((node) => [node.dataset.id, node]));
  entries.forEach((entry, index) => {
    const id = entry.id ?? entry.name;
    const state = JSON.stringify(entry);
    const node = old.get(id) ?? element("li", { tabIndex: -1 });
    old.delete(id);
    if (list.children[index] !== node) list.insertBefore(node, list.children[index] ?? null);
    if (node.dataset.state === state) return;
    Object.assign(node.dataset, { id, state });
    const [text, ...buttons] = build(entry).filter(Boolean);
    const labels = (nodes) => nodes.map((child) => child.textContent).join();
    if (node.firstChild && labels(buttons) === labels([...node.children].slice(1))) {
      node.firstChild.replaceWith(text);
      buttons.forEach((child, i) => (node.children[i + 1].onclick = child.onclick));
    } else {
      const focused = node.contains(document.activeElement);
      node.replaceChildren(text, ...buttons);
      if (focused) node.focus();
    }
  });
  old.forEach((node) => node.remove());
}

export function showOptions(parent, values) {
  if (JSON.stringify([...parent.options].map((option) => option.value)) === JSON.stringify(values)) return;
  const chosen = parent.value;
  parent.replaceChildren(...values.map((value) => new Option(value, value)));
  if (values.includes(chosen)) parent.value = chosen;
}

// Run a user's action, show any error in `area`, and then trigger a refresh of the lists.
export async function runAction(area, work) {
  if (area.ariaBusy === "true") return;
  const alert = $(".error[role=alert]", area);
  [area.ariaBusy, alert.textContent] = ["true", ""];
  try {
    await work();
  } catch (error) {
    alert.textContent = error.message;
  }
  area.ariaBusy = "false";
  document.dispatchEvent(new Event("changed"));
}

export function onSubmit(form, work) {
  form.onsubmit = (event) => {
    event.preventDefault();
    runAction(form, () => work(Object.fromEntries(new FormData(form)), event.submitter));
  };
}

export const formatTime = (seconds) => new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
