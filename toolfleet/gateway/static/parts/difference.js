// Shows an edit as what it changed, however deep in the arguments that is.
import { h } from "../core/dom.js";
import { isObject, same } from "../core/json.js";
import { text } from "./text.js";
import { showValue } from "./value.js";

const LONG_CHARACTERS = 80;
const CONTEXT_WORDS = 12;
// How far ahead to look for an item, to tell a removal or an insertion from a change.
const LOOK_AHEAD = 50;

/** Each `{path, before, after}` that differs. One side is undefined where something was added or removed. */
export function changesBetween(before, after, path = []) {
  if (same(before, after)) return [];
  if (Array.isArray(before) && Array.isArray(after)) return changedItems(before, after, path);
  if (!isObject(before) || !isObject(after)) return [{ path, before, after }];
  const own = (object, name) => (Object.hasOwn(object, name) ? object[name] : undefined);
  const names = new Set([...Object.keys(before), ...Object.keys(after)]);
  return [...names].flatMap((name) => changesBetween(own(before, name), own(after, name), [...path, name]));
}

function changedItems(before, after, path) {
  const changes = [];
  let [old, fresh] = [0, 0];
  while (old < before.length || fresh < after.length) {
    if (isExtra(before, old, after, fresh)) {
      changes.push({ path: [...path, itemName(before, old)], before: before[old] });
      old += 1;
    } else if (isExtra(after, fresh, before, old)) {
      changes.push({ path: [...path, itemName(after, fresh)], after: after[fresh] });
      fresh += 1;
    } else {
      changes.push(...changesBetween(before[old], after[fresh], [...path, itemName(before, old)]));
      [old, fresh] = [old + 1, fresh + 1];
    }
  }
  return changes;
}

/** Whether `items[at]` has no counterpart: its list has more left, and the other's next item comes later. */
function isExtra(items, at, others, otherAt) {
  if (items.length - at <= others.length - otherAt || same(items[at], others[otherAt])) return false;
  const ahead = items.slice(at, at + LOOK_AHEAD);
  return otherAt === others.length || ahead.some((item) => same(item, others[otherAt]));
}

/** "#23 (SKU-23)": a number alone would send the reader off to count. */
function itemName(items, index) {
  const isName = (value) => typeof value === "string" && value && value.length < 30;
  const name = isObject(items[index]) && Object.values(items[index]).find(isName);
  return `#${index + 1}${name ? ` (${name})` : ""}`;
}

export function showChanges(changes, place) {
  const row = (change, index) =>
    h(
      "li",
      h("span.soft", text(change.path.join(" › "))),
      " ",
      showChange(change, `${place}/change ${index}`),
    );
  return h("ul.changes", changes.map(row));
}

function showChange({ before, after }, place) {
  if (typeof before === "string" && typeof after === "string" && before.length > LONG_CHARACTERS) {
    return showChangedWords(before, after);
  }
  const [removed, added] = [before !== undefined, after !== undefined];
  return h(
    "div",
    !(removed && added) && (removed ? "removed " : "added "),
    removed && h("del", showValue(before, `${place}/before`)),
    removed && added && " → ",
    added && h("ins", showValue(after, `${place}/after`)),
  );
}

/** Only the stretch that differs, between a few of the words around it. */
function showChangedWords(before, after) {
  const [old, fresh] = [before, after].map((source) => source.match(/\s+|\S+/g) ?? []);
  const shortest = Math.min(old.length, fresh.length);
  let [head, tail] = [0, 0];
  while (head < shortest && old[head] === fresh[head]) head += 1;
  while (head + tail < shortest && old.at(-1 - tail) === fresh.at(-1 - tail)) tail += 1;
  const stretch = (words, from, to) => text(words.slice(Math.max(0, from), to).join(""));
  const end = old.length - tail;
  return h(
    "div.text",
    head > CONTEXT_WORDS && "…",
    stretch(old, head - CONTEXT_WORDS, head),
    end > head && h("del", stretch(old, head, end)),
    fresh.length - tail > head && h("ins", stretch(fresh, head, fresh.length - tail)),
    stretch(old, end, end + CONTEXT_WORDS),
    tail > CONTEXT_WORDS && "…",
  );
}
