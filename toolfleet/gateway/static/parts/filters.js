// The controls that filter a list. Their values live in the address.
import { address, setFilter } from "../core/address.js";
import { now } from "../core/clock.js";
import { h } from "../core/dom.js";

const PERIODS = [
  ["", "Any time"],
  ["900", "Last 15 minutes"],
  ["3600", "Last hour"],
  ["86400", "Last 24 hours"],
  ["604800", "Last 7 days"],
  ["between", "Between…"],
];

function control(name, label) {
  return {
    id: `filter-${name}`,
    key: name,
    "aria-label": label,
    value: address.filters[name] ?? "",
    oninput: (event) => setFilter(name, event.target.value),
  };
}

export function searchBox(name, label, suggestions) {
  const list = suggestions && `suggestions-${name}`;
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  return [
    h("input", { ...control(name, label), ...plain, type: "search", placeholder: label, list }),
    list && h("datalist", { id: list }, ...suggestions.map((each) => h("option", each))),
  ];
}

/** `options` are `[value, label]`. A value that only a link gave is offered too, so that it shows. */
export function choice(name, label, options) {
  const props = control(name, label);
  const all = options.some(([value]) => value === props.value)
    ? options
    : [...options, [props.value, props.value]];
  return h("select", props, ...all.map(([value, words]) => h("option", { key: value, value }, words)));
}

export function periodChoice() {
  const moment = (name, label) =>
    h("label.moment", { key: name }, label, h("input", { ...control(name, label), type: "datetime-local" }));
  const between = address.filters.period === "between";
  return [choice("period", "Time", PERIODS), between && [moment("from", "From"), moment("to", "To")]];
}

/** `{since, until}` for the chosen period. */
export function period() {
  const { period: chosen, from, to } = address.filters;
  const seconds = (local) => Date.parse(local) / 1000 || undefined;
  if (chosen === "between") return { since: seconds(from), until: seconds(to) };
  // Whole minutes, so that it is the same query from one drawing to the next.
  return Number(chosen) > 0 ? { since: Math.floor(now() / 60) * 60 - chosen } : {};
}

/** A text filter's value, without the spaces that come with pasting. */
export function typed(name) {
  return address.filters[name]?.trim();
}
