// A list beside the open item, as in an email client. A phone shows one of the two at a time.
import { address, linkToItem, replace } from "../core/address.js";
import { h } from "../core/dom.js";
import { empty, placeholder } from "./basics.js";
import { listName, moreButton, notePointer } from "./listing.js";

const sideBySide = matchMedia("(min-width: 52rem)");

/**
 * `source` is the list's query, and `listing` has its rows. `row(item)` gives what `listRow` takes,
 * `none` says that there are no rows, and `detail(id)` draws the open item.
 */
export function panes({ title, filters, header, source, listing, row, more, none, detail }) {
  const rows = listing.items.map(row);
  // The first row is opened through the address, so that no later change of the list swaps it for another.
  if (!address.id && sideBySide.matches && listing.current && rows.length > 0)
    replace(linkToItem(rows[0].id));
  const refused = source.error && !source.error.passing;
  return h(
    "div.panes",
    { key: address.view, class: address.id && "open" },
    h("h1.unseen-label", title),
    h("div.filters", { role: "search" }, filters),
    h(
      "div.list",
      h("div.list-header", header),
      h(
        "div.rows",
        {
          "data-place": listName(),
          "aria-busy": !source.data && "true",
          onpointermove: notePointer,
          onpointerdown: notePointer,
        },
        !refused && h("ul", { "aria-label": title }, rows.map(listRow)),
        (refused || rows.length === 0) && (source.data && !refused ? empty(none) : placeholder(source)),
        more && moreButton(),
      ),
    ),
    address.id
      ? detail(address.id)
      : h("div.detail", rows.length > 0 && empty("Choose a row to see it here.")),
  );
}

function listRow({ id, before, title, subtitle, badges, time, summary, muted }) {
  const open = id === address.id;
  return h(
    "li.row",
    { key: id, class: [open && "current", muted && "muted"].filter(Boolean).join(" ") },
    before,
    h(
      "a",
      { id: `row-${id}`, href: linkToItem(id), "aria-current": open && "true" },
      h("span.line", h("b", title), " ", h("span.grow.soft", subtitle), " ", h("span.when", time)),
      " ",
      h("span.line", h("span.grow", summary), " ", badges),
    ),
  );
}

/** The open item. `actions` keep their place whatever the content, so that they never move under a click. */
export function detailPane({ id, heading, actions, content }) {
  return h(
    "article.detail",
    { key: id, id: "detail", tabindex: -1 },
    h("header", h("a.back", { href: linkToItem(""), "aria-label": "Back to the list" }, "‹"), heading),
    actions && h("div.actions", actions),
    h("div.content", { "data-place": `${address.view} ${id}` }, content),
  );
}

/** Opens the row `step` places on from the open one, among those that match `selector`. */
export function openNeighbour(step, selector = ".row") {
  const rows = [...document.querySelectorAll(".row")];
  const at = rows.findIndex((row) => row.matches(".current"));
  const ahead = step > 0 ? rows.slice(at + 1) : rows.slice(0, Math.max(at, 0)).reverse();
  const target = ahead.find((row) => row.matches(selector))?.querySelector("a");
  if (!target) return false;
  replace(target.hash);
  target.focus();
  return true;
}
