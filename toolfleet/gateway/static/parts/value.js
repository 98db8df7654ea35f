// Shows arguments and results for a person to read: labelled rows, tables and folds, and no JSON.
import { h } from "../core/dom.js";
import { isObject, stringify } from "../core/json.js";
import { button, table } from "./basics.js";
import { counted, start, text } from "./text.js";

const FIRST_ITEMS = 10;
const FIRST_MEMBERS = 40;
const ENTRIES_A_CLICK = 500;
const FIRST_CHARACTERS = 1500;
const FIRST_LINES = 25;
const SHORT_CHARACTERS = 60;
const MOST_COLUMNS = 4;
const SUMMARY_CHARACTERS = 200;

/** How much more the user has asked to see, by place. */
const unfolded = new Map();

/** `place` names the value on the page, so that what is unfolded stays so. */
export function showValue(value, place) {
  if (typeof value === "string" && value.trim()) return showText(value, place);
  if (!isNested(value)) return h("span.literal", text(stringify(value)));
  return Array.isArray(value) ? showList(value, place) : showMembers(value, place);
}

export function showArguments(values, place) {
  const none = isObject(values) && !isNested(values);
  return h("div.well", none ? h("span.soft", "No arguments") : showValue(values, place));
}

/** One line, for a row of a list. */
export function summarize(values) {
  let room = SUMMARY_CHARACTERS;
  const parts = [];
  for (const [name, value] of Object.entries(values)) {
    if (room <= 0) return [parts, "…"];
    const whole = brief(value);
    const shown = start(whole, SHORT_CHARACTERS);
    room -= name.length + shown.length;
    if (whole)
      parts.push(h("span.pair", h("span.soft", text(name)), " ", text(shown), shown !== whole && "…"), " ");
  }
  return parts;
}

function brief(value) {
  if (Array.isArray(value)) return counted(value.length, "item");
  return typeof value === "string" ? value : stringify(value);
}

function isNested(value) {
  return (Array.isArray(value) || isObject(value)) && Object.keys(value).length > 0;
}

function isShort(value) {
  if (typeof value === "string") return value.length <= SHORT_CHARACTERS && !value.includes("\n");
  return !isNested(value);
}

/** `step` is how many more a click shows. Once nothing is `hidden`, a click folds it all again. */
function fold(place, hidden, step, noun) {
  const onclick = () => unfolded.set(place, hidden ? (unfolded.get(place) ?? 0) + step : 0);
  const amount = hidden > step ? `${step.toLocaleString()} of ` : "";
  const label = hidden ? `Show ${amount}${counted(hidden, `more ${noun}`)}` : "Show less";
  return button(label, { key: "fold", class: "fold", "aria-expanded": String(!hidden), onclick });
}

/** The first entries, and the fold for the rest. A fold that would hide only a few is not worth its click. */
function firstOf(entries, most, place, noun) {
  if (entries.length <= most + 2) return [entries, null];
  const shown = entries.slice(0, most + (unfolded.get(place) ?? 0));
  return [shown, fold(place, entries.length - shown.length, ENTRIES_A_CLICK, noun)];
}

function showText(source, place) {
  const head = start(source, FIRST_CHARACTERS).split("\n", FIRST_LINES).join("\n").trimEnd();
  const hidden = source.length - head.length;
  if (hidden < 2 * SHORT_CHARACTERS) return h("span.text", text(source));
  return [
    h("span.text", unfolded.get(place) ? text(source) : [text(head), "…"]),
    fold(place, unfolded.get(place) ? 0 : hidden, Infinity, "character"),
  ];
}

function showMembers(members, place) {
  // Short values come first, so that a total is not hidden below a long list.
  const entries = Object.entries(members).sort(([, one], [, other]) => isShort(other) - isShort(one));
  const [shown, more] = firstOf(entries, FIRST_MEMBERS, place, "field");
  const row = ([name, value]) =>
    h(
      "div",
      { key: name, class: isShort(value) ? "short" : "long" },
      h("dt", text(name), Array.isArray(value) && value.length > 1 && ` · ${counted(value.length, "item")}`),
      h("dd", showValue(value, `${place}/${name}`)),
    );
  return [h("dl.members", shown.map(row)), more];
}

function showList(items, place) {
  const [shown, more] = firstOf(items, FIRST_ITEMS, place, "item");
  const columns = columnsOf(items);
  if (!columns)
    return [h("ol.items", ...shown.map((item, at) => h("li", showValue(item, `${place}/${at}`)))), more];
  const rows = shown.map((item, at) => ({
    cells: [
      h("span.soft", at + 1),
      ...columns.map((name) => showValue(item[name], `${place}/${at}/${name}`)),
    ],
  }));
  return [table(place, ["#", ...columns.map(text)], rows), more];
}

/** The keys that all the items have, if they are few enough and short enough for a table. */
function columnsOf(items) {
  if (items.length < 2 || !items.every(isObject)) return null;
  const columns = Object.keys(items[0]);
  const fits = (item) =>
    Object.keys(item).length === columns.length &&
    columns.every((name) => Object.hasOwn(item, name) && isShort(item[name]));
  return columns.length <= MOST_COLUMNS && items.every(fits) ? columns : null;
}
