// Building and updating elements. Strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

export function el(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export function button(className, onclick, ...children) {
  return el("button", { type: "button", className, onclick }, ...children);
}

export function icon(name) {
  const namespace = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(namespace, "svg");
  svg.classList.add("icon");
  svg.appendChild(document.createElementNS(namespace, "use")).setAttribute("href", `#i-${name}`);
  return svg;
}

export function tool(name, label, onclick) {
  return Object.assign(button("tool", onclick, icon(name)), { ariaLabel: label, title: label });
}

export const dots = () => el("span", { className: "dots" }, el("i"), el("i"), el("i"));

export function clock(seconds) {
  return new Date(seconds * 1000).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
}

const built = new WeakMap();

// Makes `parent` show `items` ({key, data, build}). Unchanged items keep their nodes, and so their
// focus, selection and scroll position.
export function sync(parent, items) {
  const old = built.get(parent) ?? new Map();
  const next = new Map();
  for (const { key, data, build } of items) {
    const stamp = JSON.stringify(data);
    next.set(key, old.get(key)?.stamp === stamp ? old.get(key) : { stamp, node: build(data) });
  }
  let refocus = null;
  for (const [key, entry] of old) {
    if (next.get(key) === entry) continue;
    if (entry.node === document.activeElement) refocus = next.get(key)?.node;
    entry.node.remove();
  }
  let cursor = parent.firstChild;
  for (const { node } of next.values()) {
    if (node === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(node, cursor);
  }
  refocus?.focus();
  built.set(parent, next);
}

let toastTimer;

export function toast(text, milliseconds = 3500) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), milliseconds);
}
