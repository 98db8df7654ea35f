// The one way to render. A view is a function that describes the page with `h`, and `mount` makes the
// document match. Elements that stay are kept, and with them their focus, scroll and selection.
// Nothing here parses markup, so a stranger's text stays text.

const SVG_TAGS = new Set(["svg", "path", "line"]);
// What the user can change, so that the element must be asked and not the last description.
const LIVE_PROPERTIES = ["value", "checked", "indeterminate"];
const NOT_ATTRIBUTES = new Set(["key", "class", "style", "onrender", ...LIVE_PROPERTIES]);

class Description {
  constructor(spec, props, children) {
    [this.tag, ...this.classes] = spec.split(".");
    this.identity = `${spec} ${props.key ?? ""}`;
    this.props = props;
    this.children = children;
  }
}

/**
 * Describes an element: `h("p.soft", {title}, ...children)`. Children that are null or false are left out.
 * Props are attributes, or `on…` handlers. `key` tells siblings apart, and `onrender` gets the element.
 */
export function h(spec, ...rest) {
  const props = rest[0]?.constructor === Object ? rest.shift() : {};
  const children = rest
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Description ? child : String(child)));
  return new Description(spec, props, children);
}

const descriptions = new WeakMap();
let draw = () => {};
let scheduled = false;
let rendered = [];

/** Shows `view()` in `root`, now and after each event and `redraw`. */
export function mount(root, view, afterDrawing = () => {}) {
  draw = () => {
    scheduled = false;
    rendered = [];
    patchChildren(root, h("div", view()).children);
    for (const callback of rendered) callback();
    afterDrawing();
  };
  draw();
}

export function redraw() {
  if (!scheduled) setTimeout(() => draw());
  scheduled = true;
}

function patchChildren(parent, wanted) {
  const spare = new Map();
  for (const node of parent.childNodes) {
    const identity = descriptions.get(node)?.identity ?? node.nodeName;
    if (!spare.has(identity)) spare.set(identity, []);
    spare.get(identity).push(node);
  }
  const nodes = wanted.map((child) => patch(spare.get(child.identity ?? "#text")?.shift(), child));
  for (const unused of spare.values()) for (const node of unused) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patch(node, wanted) {
  if (typeof wanted === "string") {
    if (node && node.data !== wanted) node.data = wanted;
    return node ?? document.createTextNode(wanted);
  }
  const element = node ?? create(wanted.tag);
  const { props } = wanted;
  patchAttributes(element, wanted, descriptions.get(element)?.props ?? {});
  descriptions.set(element, wanted);
  patchChildren(element, wanted.children);
  // After the children, because a select takes only the value of an option that it has.
  for (const name of LIVE_PROPERTIES) {
    if (name in props && element[name] !== props[name]) element[name] = props[name];
  }
  if (props.onrender) rendered.push(() => props.onrender(element));
  return element;
}

function patchAttributes(element, { props, classes }, before) {
  for (const name of Object.keys({ ...before, ...props })) {
    if (NOT_ATTRIBUTES.has(name) || props[name] === before[name]) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), handle);
    else setAttribute(element, name, props[name]);
  }
  const className = [...classes, props.class].filter(Boolean).join(" ");
  if (className !== (element.getAttribute("class") ?? "")) element.setAttribute("class", className);
  // The content security policy forbids the style attribute, but not this.
  if (props.style) Object.assign(element.style, props.style);
}

function create(tag) {
  return SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
}

function setAttribute(element, name, value) {
  if (value == null || value === false) element.removeAttribute(name);
  else element.setAttribute(name, value);
}

function handle(event) {
  descriptions.get(event.currentTarget).props[`on${event.type}`]?.(event);
  redraw();
}
