// The approvals that wait. One that is decided keeps its row until it is cleared, so that nothing moves.
import { address } from "../core/address.js";
import { pendingCount } from "../core/changes.js";
import { get, path, withQuery } from "../core/client.js";
import { h, redraw } from "../core/dom.js";
import { isNumber } from "../core/json.js";
import { button } from "../parts/basics.js";
import { choice, searchBox, typed } from "../parts/filters.js";
import { Listing, queryPages, rowsWanted } from "../parts/listing.js";
import { panes } from "../parts/panes.js";
import { relative } from "../parts/time.js";
import { approvalDetail } from "./detail.js";
import { askToDecideAll } from "./dialogs.js";
import { approvalRow, canDecide, finalArguments, newest } from "./request.js";

// The gateway sorts only by age. Any other order is made here, among this many of the oldest.
const MOST_SORTED = 1000;
const byText = (read) => (one, other) =>
  (read(one) ?? "").localeCompare(read(other) ?? "", undefined, { numeric: true });
const ORDERS = new Map([
  ["", { label: "Oldest first" }],
  ["newest", { label: "Newest first" }],
  ["expiry", { label: "Expiring first", compare: (one, other) => one.expires_at - other.expires_at }],
  ["tool", { label: "By tool", compare: byText((approval) => approval.tool) }],
  ["identity", { label: "By identity", compare: byText((approval) => approval.identity) }],
]);

const listing = new Listing((approval) => approval.id);
const selected = new Set();
/** What became of each approval that left the listing. Null while that is being asked. */
const departed = new Map();

export function leavePending() {
  listing.reset();
  selected.clear();
  departed.clear();
}

export function pendingView() {
  const sort = address.filters.sort ?? "";
  const compare = sort.startsWith("largest:")
    ? byArgument(sort.slice("largest:".length))
    : ORDERS.get(sort)?.compare;
  const filters = { text: typed("text"), order: sort === "newest" ? sort : "" };
  const source = queryPages(
    withQuery("approvals", filters),
    "approvals",
    5000,
    compare ? MOST_SORTED : undefined,
  );
  const all = source.data?.items ?? [];
  if (source.data)
    listing.update(withDeparted((compare ? all.toSorted(compare) : all).slice(0, rowsWanted())));
  return panes({
    title: "Pending approvals",
    filters: [searchBox("text", "Search tools, identities and arguments"), choice("sort", "Sort", orders())],
    header: header(source, compare),
    source,
    listing,
    row,
    more: compare ? all.length > rowsWanted() : source.data?.more,
    none: filters.text
      ? "Nothing that waits matches this search."
      : "Nothing waits for a decision. New requests appear here.",
    detail: (id) => approvalDetail(id, listing.find(id)),
  });
}

function byArgument(name) {
  const size = (approval) => {
    const value = finalArguments(approval)[name];
    return isNumber(value) ? Number(value) : -Number.MAX_VALUE;
  };
  return (one, other) => size(other) - size(one);
}

/** The fixed orders, and one for each argument that is a number, such as an amount. */
function orders() {
  const numbers = listing.items.flatMap((each) =>
    Object.entries(finalArguments(each)).filter(([, value]) => isNumber(value)),
  );
  const names = [...new Set(numbers.map(([name]) => name))].filter((name) => /^\w{1,24}$/.test(name)).sort();
  return [
    ...[...ORDERS].map(([value, { label }]) => [value, label]),
    ...names.slice(0, 8).map((name) => [`largest:${name}`, `Largest ${name}`]),
  ];
}

/** `fresh`, with each row that has left it put back after the row that it followed. */
function withDeparted(fresh) {
  const rows = fresh.map((approval) => newest(approval));
  if (!listing.current) return rows;
  let position = 0;
  for (const shown of listing.items) {
    const found = rows.findIndex(({ id }) => id === shown.id);
    const kept = found < 0 && closedCopy(shown);
    if (kept) rows.splice(position, 0, kept);
    if (kept || found >= 0) position = kept ? position + 1 : found + 1;
  }
  return rows;
}

/** The row to show for an approval that left the listing, or null if it only left this page of it. */
function closedCopy(shown) {
  const known = newest(shown, departed.get(shown.id));
  if (known.status !== "pending") return known;
  if (departed.get(shown.id)) {
    departed.delete(shown.id);
    return null;
  }
  if (!departed.has(shown.id)) askWhatBecameOf(shown);
  return known;
}

async function askWhatBecameOf(approval) {
  departed.set(approval.id, null);
  try {
    departed.set(approval.id, await get(path`approvals/${approval.id}`, AbortSignal.timeout(20_000)));
    redraw();
  } catch (error) {
    if (error.passing) setTimeout(() => departed.delete(approval.id), 2000);
    else departed.set(approval.id, approval);
  }
}

function clearDecided() {
  listing.release();
  listing.items = listing.items.filter((approval) => approval.status === "pending");
}

function select(approvals, on) {
  for (const { id } of approvals) {
    if (on) selected.add(id);
    else selected.delete(id);
  }
}

function header(source, sortedHere) {
  const decidable = listing.items.filter(canDecide);
  const chosen = decidable.filter(({ id }) => selected.has(id));
  const waiting = listing.items.filter(({ status }) => status === "pending").length;
  const total = source.data?.more ? (typed("text") ? "more" : pendingCount()) : source.data?.items.length;
  const decideAll = (decision) => () => askToDecideAll(chosen, decision, ({ id }) => selected.delete(id));
  const box = h("input", {
    type: "checkbox",
    "aria-label": "Select all",
    checked: chosen.length > 0 && chosen.length === decidable.length,
    indeterminate: chosen.length > 0 && chosen.length < decidable.length,
    onchange: () => select(decidable, chosen.length === 0),
  });
  const count =
    total === "more"
      ? `First ${waiting} matches`
      : total > waiting
        ? `${waiting} of ${total} waiting`
        : `${waiting} waiting`;
  return [
    h("label.select", box),
    chosen.length > 0
      ? [
          h("span.grow", `${chosen.length} selected`),
          button("Approve…", { primary: true, tone: "good", onclick: decideAll("approve") }),
          button("Deny…", { tone: "bad", onclick: decideAll("deny") }),
        ]
      : [
          h(
            "span.grow.soft",
            source.data && count,
            sortedHere && source.data?.more && `, sorted among the oldest ${MOST_SORTED}`,
          ),
          waiting < listing.items.length && button("Clear decided", { onclick: clearDecided }),
        ],
  ];
}

function row(approval) {
  const decidable = canDecide(approval);
  const box = h("input", {
    type: "checkbox",
    "aria-label": "Select",
    disabled: !decidable,
    checked: decidable && selected.has(approval.id),
    onchange: (event) => select([approval], event.target.checked),
  });
  return {
    ...approvalRow(approval),
    before: h("label.select", box),
    time: relative(approval.requested_at),
    muted: !decidable,
  };
}
