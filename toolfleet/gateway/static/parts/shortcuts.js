// Keys that work anywhere but in a field. None of them decides anything: they move, select or open a dialog.
import { h } from "../core/dom.js";
import { facts } from "./basics.js";
import { isDialogOpen, openDialog } from "./dialog.js";
import { openNeighbour } from "./panes.js";

const click = (selector) => () => document.querySelector(selector)?.click();
const pressButton = (key) => click(`[aria-keyshortcuts="${key}"]`);
const SHORTCUTS = new Map([
  ["j", { does: "Open the next row", run: () => openNeighbour(1) }],
  ["k", { does: "Open the row before", run: () => openNeighbour(-1) }],
  ["x", { does: "Select the open row", run: click(".row.current input") }],
  ["a", { does: "Approve, after a look at the request", run: pressButton("a") }],
  ["e", { does: "Edit", run: pressButton("e") }],
  ["d", { does: "Deny", run: pressButton("d") }],
  ["/", { does: "Search", run: () => document.querySelector("[type=search]")?.focus() }],
  ["?", { does: "Show these keys", run: showShortcuts }],
]);
const ARROWS = new Map([
  ["ArrowDown", "j"],
  ["ArrowUp", "k"],
]);

export function showShortcuts() {
  const content = facts([...SHORTCUTS].map(([key, { does }]) => [h("kbd", key), does]));
  openDialog(() => ({ title: "Keys", content, dismiss: "Close" }));
}

export function onKey(event) {
  const typing = event.target.matches("input:not([type=checkbox]), textarea, select");
  if (typing || isDialogOpen() || event.ctrlKey || event.metaKey || event.altKey) return;
  const shortcut = SHORTCUTS.get((event.target.closest(".row") && ARROWS.get(event.key)) || event.key);
  if (!shortcut) return;
  event.preventDefault();
  shortcut.run();
}
