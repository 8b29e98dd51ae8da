// Building the page. Text goes in only as text nodes, never as markup.

export const $ = (selector, within = document) => within.querySelector(selector);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export const button = (text, onclick) => element("button", { type: "button", className: "quiet", onclick }, text);

// Touch only the entries that changed, so that the focus stays where it is.
export function showList(list, entries, build) {
  const old = new Map([...list.children].map((node) => [node.dataset.id, node]));
  entries.forEach((entry, place) => {
    const id = entry.id ?? entry.name;
    const state = JSON.stringify(entry);
    const node = old.get(id) ?? element("li", { tabIndex: -1 });
    old.delete(id);
    if (list.children[place] !== node) list.insertBefore(node, list.children[place] ?? null);
    if (node.dataset.state === state) return;
    Object.assign(node.dataset, { id, state });
    const [text, ...buttons] = build(entry).filter(Boolean);
    const labels = (nodes) => nodes.map((own) => own.textContent).join();
    if (node.firstChild && labels(buttons) === labels([...node.children].slice(1))) {
      node.firstChild.replaceWith(text);
      buttons.forEach((own, at) => (node.children[at + 1].onclick = own.onclick));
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

// Run what the user asked for, show its failure in `area`, and then have the lists read again.
export async function attempt(area, work) {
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
    attempt(form, () => work(Object.fromEntries(new FormData(form)), event.submitter));
  };
}

export const when = (seconds) => new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
