// Builds elements. Nothing here parses markup, so a stranger's text stays text.

// Characters that draw nothing, or change the direction of their neighbours.
export const UNSEEN = /((?![\n\t ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}])/gu;

/** `h("p.soft", {title}, ...children)`. Children that are null or false are left out. */
export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  for (const child of children.flat(2)) if (child != null && child !== false) element.append(child);
  return element;
}

/** A stranger's text, with each unseen character spelled out, and kept from reordering what is around it. */
export function text(value) {
  const parts = String(value).split(UNSEEN);
  return h("bdi", { dir: "ltr" }, parts.map((part, index) => (index % 2 ? mark(part) : part)));
}

function mark(character) {
  return h("span.unseen", `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`);
}

export function table(columns, rows) {
  const head = h("tr", columns.map((column) => h("th", { scope: "col" }, column)));
  const body = rows.map((row) => h("tr", row.map((cell) => h("td", cell))));
  return h("div.scroll", h("table", h("thead", head), h("tbody", body)));
}

/** Replaces the content only if it differs, so that a refresh keeps selection, scroll and focus. */
export function update(parent, children) {
  children.forEach((child, index) => {
    const old = parent.children[index];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild.remove();
}

let toastTimer;

export function toast(error) {
  if (error.name === "AbortError") return;
  const element = document.querySelector("#toast");
  element.replaceChildren(text(error.message));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), 8000);
}
