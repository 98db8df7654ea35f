// Closed approvals, newest first.
import { address, link } from "../core/address.js";
import { withQuery } from "../core/client.js";
import { h } from "../core/dom.js";
import { choice, period, periodChoice, searchBox, typed } from "../parts/filters.js";
import { Listing, queryPages } from "../parts/listing.js";
import { panes } from "../parts/panes.js";
import { counted, text } from "../parts/text.js";
import { relative } from "../parts/time.js";
import { approvalDetail } from "./detail.js";
import { approvalRow } from "./request.js";

const STATUSES = [
  ["", "Any decision"],
  ["approved", "Approved"],
  ["denied", "Denied"],
  ["expired", "Expired"],
  ["cancelled", "Cancelled"],
];

const listing = new Listing((approval) => approval.id);

export function historyView() {
  const filters = { text: typed("text"), by: typed("by"), status: address.filters.status, ...period() };
  const source = queryPages(withQuery("approvals/history", filters), "approvals", 5000);
  if (source.data) listing.update(source.data.items);
  const { more } = source.data ?? {};
  return panes({
    title: "History",
    filters: [
      searchBox("text", "Search tools, identities and arguments"),
      searchBox("by", "Approver"),
      choice("status", "Decision", STATUSES),
      periodChoice(),
    ],
    header: [
      h("span.grow.soft", source.data && [more && "Newest ", counted(listing.items.length, "decision")]),
      h("a", { href: link("permissions") }, "Remembered approvals"),
    ],
    source,
    listing,
    row,
    more,
    none: Object.values(filters).some(Boolean)
      ? "No decision matches these filters."
      : "Nothing has been decided yet.",
    detail: (id) => approvalDetail(id, listing.find(id)),
  });
}

function row(approval) {
  return {
    ...approvalRow(approval),
    time: [approval.by && [text(approval.by), " · "], relative(approval.decided_at)],
  };
}
