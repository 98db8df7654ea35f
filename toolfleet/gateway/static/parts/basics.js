// The small pieces that every view uses.
import { h } from "../core/dom.js";
import { text } from "./text.js";

/** How a call can end without its result, worst first. */
export const FAILURES = ["lost", "error", "timeout", "invalid", "auth_required"];
export const UNFINISHED = ["running", "retrying", "awaiting_approval", "queued"];

const TONES = {
  good: ["ok", "approved", "done"],
  waiting: ["pending", "awaiting_approval", "retrying", "paused"],
  busy: ["running"],
  bad: [...FAILURES, "denied", "dead"],
};

export function words(status) {
  return status.replaceAll("_", " ");
}

export function toneOf(status) {
  return Object.keys(TONES).find((tone) => TONES[tone].includes(status));
}

export function badge(status, label = words(status)) {
  return h("span.badge", { class: toneOf(status) }, label);
}

let firstClicked;
addEventListener(
  "click",
  (event) => {
    if (event.detail === 1) firstClicked = event.target;
  },
  true,
);

/** The second half of a double click, on a button that the first half put under the pointer. */
function isStrayClick(event) {
  return event.detail > 1 && event.currentTarget !== firstClicked;
}

/** While `working`, it shows a spinner and keeps its size and the focus. */
export function button(label, { working, tone, primary, ...props }) {
  const classes = [tone, primary && "primary"].filter(Boolean).join(" ");
  const defaults = { type: "button", key: label, class: classes, "aria-busy": working && "true" };
  const onclick = (event) => (isStrayClick(event) ? event.preventDefault() : props.onclick?.(event));
  return h("button", { ...defaults, ...props, onclick }, label);
}

export function notice(tone, ...content) {
  return h("div.notice", { class: tone }, content);
}

export function errorNotice(error) {
  return error && h("div.notice.bad", { role: "alert" }, text(error.message));
}

export function section(title, ...content) {
  return h("section.part", { key: title }, h("h3", title), content);
}

/** A list of `[label, content]`. Those without content are left out. */
export function facts(pairs) {
  const rows = pairs.filter(([, content]) => content);
  return h(
    "dl.facts",
    rows.map(([label, content]) => h("div", h("dt", label), h("dd", content))),
  );
}

/** Each row is `{key, cells}`. A table that is too wide scrolls sideways, and `place` remembers how far. */
export function table(place, columns, rows) {
  const head = columns.map((column) => h("th", { scope: "col" }, column));
  const row = ({ key, cells }) => h("tr", { key }, ...cells.map((cell) => h("td", cell)));
  return h(
    "div.scroll",
    { "data-place": `table ${place}`, id: `table-${encodeURIComponent(place)}`, tabindex: 0 },
    h("table", h("thead", h("tr", head)), h("tbody", rows.map(row))),
  );
}

export function empty(...content) {
  return h("p.empty", content);
}

/** What to show in place of a query's data, while there is none. */
export function placeholder({ error }) {
  return error ? empty(text(error.message)) : h("p.empty", { "aria-busy": "true" }, "Loading");
}
