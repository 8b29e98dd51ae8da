// Building the page. Text goes in only as text nodes, never as markup.

export const $ = (selector, within = document) => within.querySelector(selector);

const HANDLERS = ["onclick", "onchange"];

// Children may be nested lists. Those that are null, false or empty are left out.
const flatten = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...flatten(children));
  return node;
}

export const element = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);

export const shape = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// A part of a view that `patch` keeps current. It takes no room of its own.
export const slot = () => element("div", { class: "slot" });

// Make `parent` show `children`. Only what differs is changed, so the focus, a selection and open details stay.
// A node with `data-key` is matched by that, and any other by its place.
export function patch(parent, ...children) {
  const wanted = flatten(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const keyed = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  wanted.forEach((node, index) => {
    const here = parent.childNodes[index] ?? null;
    const key = node.dataset?.key;
    const old = key ? keyed.get(key) : here?.dataset?.key ? null : here;
    if (old?.nodeName !== node.nodeName) {
      if (old && old === here) here.replaceWith(node);
      else parent.insertBefore(node, here);
      return;
    }
    if (old !== here) parent.insertBefore(old, here);
    update(old, node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function update(old, node) {
  if (node instanceof Text) {
    if (old.data !== node.data) old.data = node.data;
    return;
  }
  const { value } = node;
  for (const name of old.getAttributeNames()) if (name !== "open" && !node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of HANDLERS) old[name] = node[name];
  patch(old, ...node.childNodes);
  if (node instanceof HTMLSelectElement) old.value = value;
}
