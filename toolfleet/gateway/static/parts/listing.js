// The rows of a list, kept from moving while the user points at them.
import { address, link, replace } from "../core/address.js";
import { getPages, withQuery } from "../core/client.js";
import { query } from "../core/queries.js";
import { button, empty } from "./basics.js";

const PAGE_ROWS = 100;
const MOST_ROWS = 5000;
const TYPING_MS = 150;
const AIMING_MS = 1500;

let pointedAt = -Infinity;

/** Call it as a pointer moves or presses over the list. A press counts until it ends. */
export function notePointer(event) {
  pointedAt = event.buttons ? Infinity : performance.now();
}

for (const end of ["pointerup", "pointercancel"]) {
  addEventListener(end, () => {
    pointedAt = Math.min(pointedAt, performance.now());
  });
}

export function rowsWanted() {
  return Math.min(Math.max(Math.floor(address.filters.rows) || 0, PAGE_ROWS), MOST_ROWS);
}

export function moreButton() {
  const more = link(address.view, address.id, { ...address.filters, rows: rowsWanted() + PAGE_ROWS });
  if (rowsWanted() === MOST_ROWS) return empty("There are more. Narrow the filters to find them.");
  return button("Show more", { class: "more", onclick: () => replace(more) });
}

/** Names the list that the address asks for, whichever row is open and however many are shown. */
export function listName() {
  return link(address.view, "", { ...address.filters, rows: "" });
}

/** A query for the first `rows` of a paged listing. Its data is `{items, more}`. */
export function queryPages(path, name, every, rows = rowsWanted()) {
  const load = (signal) => getPages(path, name, rows, signal);
  return query(withQuery(path, { rows }), { load, every, delay: TYPING_MS });
}

export class Listing {
  /** What is shown. While another filter loads, it is still the last filter's rows. */
  items = [];
  #name;
  #idOf;

  constructor(idOf) {
    this.#idOf = idOf;
  }

  /** Whether the rows are those of the filters in the address. */
  get current() {
    return this.#name === listName();
  }

  /** Shows these items. While the user aims, rows only change in place, and new ones only go at the end. */
  update(items) {
    if (this.current && performance.now() - pointedAt < AIMING_MS) {
      const fresh = new Map(items.map((item) => [this.#idOf(item), item]));
      const shown = new Set(this.items.map(this.#idOf));
      const lastShown = items.findLastIndex((item) => shown.has(this.#idOf(item)));
      const kept = this.items.map((item) => fresh.get(this.#idOf(item)) ?? item);
      this.items = [...kept, ...items.slice(lastShown + 1)];
    } else {
      this.items = items;
    }
    this.#name = listName();
  }

  /** Lets the next update through at once, because the user asked for it. */
  release() {
    pointedAt = -Infinity;
  }

  reset() {
    this.items = [];
    this.#name = undefined;
  }

  find(id) {
    return this.items.find((item) => this.#idOf(item) === id);
  }
}
