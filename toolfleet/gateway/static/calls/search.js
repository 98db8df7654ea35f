// Recent calls, newest first, under the filters in the address.
import { address } from "../core/address.js";
import { withQuery } from "../core/client.js";
import { h } from "../core/dom.js";
import { query } from "../core/queries.js";
import { badge, button, FAILURES, UNFINISHED, words } from "../parts/basics.js";
import { choice, period, periodChoice, searchBox, typed } from "../parts/filters.js";
import { Listing, queryPages } from "../parts/listing.js";
import { panes } from "../parts/panes.js";
import { counted, start, text } from "../parts/text.js";
import { relative } from "../parts/time.js";
import { summarize } from "../parts/value.js";
import { callDetail } from "./detail.js";
import { askToCancelAll, askToReplayAll, canCancel, canReplay, idOf } from "./dialogs.js";

const STATUSES = ["failed", "unfinished", "ok", ...FAILURES, "denied", "cancelled", ...UNFINISHED];
const STATUS_OPTIONS = [
  ["", "Any status"],
  ...STATUSES.map((status) => [status, status[0].toUpperCase() + words(status).slice(1)]),
];

const listing = new Listing(idOf);

export function callsView() {
  const { status } = address.filters;
  const names = { identity: typed("identity"), session_id: typed("session_id"), tool: typed("tool") };
  // The gateway's own `failed` has denied and cancelled calls too, which nobody means to replay with the rest.
  const filters = { ...names, status: status === "failed" ? FAILURES : status, ...period() };
  const source = queryPages(withQuery("calls", filters), "calls", 2000);
  if (source.data) listing.update(source.data.items);
  const tools = query("status", { every: 30_000 }).data?.tools.map(({ name }) => name) ?? [];
  return panes({
    title: "Calls",
    filters: [
      searchBox("identity", "Identity"),
      searchBox("session_id", "Session"),
      searchBox("tool", "Tool", tools),
      choice("status", "Status", STATUS_OPTIONS),
      periodChoice(),
    ],
    header: header(source, filters),
    source,
    listing,
    row,
    more: source.data?.more,
    none: Object.values(filters).some(Boolean)
      ? "No call matches. Names must match exactly, and a call that succeeded on a retry is ok."
      : "No call has been made yet.",
    detail: (id) => callDetail(id, listing.find(id)),
  });
}

function header(source, filters) {
  const total = source.data?.more && query(withQuery("calls/count", filters), { every: 10_000 }).data;
  const count = total
    ? `${total.exact ? "" : "Over "}${counted(total.count, "call")}`
    : counted(listing.items.length, "call");
  // Without a status, all that match would be mostly calls that ended ok.
  const among = (statuses) => withQuery("calls", { ...filters, status: filters.status ?? statuses });
  return [
    h("span.grow.soft", source.data && count),
    listing.items.some(canReplay) &&
      button("Replay all…", { onclick: () => askToReplayAll(among(FAILURES)) }),
    listing.items.some(canCancel) &&
      button("Cancel all…", { onclick: () => askToCancelAll(among("unfinished")) }),
  ];
}

function row(call) {
  const said = call.result?.content ?? call.progress?.message ?? call.reason;
  return {
    id: idOf(call),
    title: text(call.tool),
    subtitle: call.identity && text(call.identity),
    time: relative(call.submitted_at),
    summary: said ? text(start(said, 200)) : call.arguments && summarize(call.arguments),
    badges: [
      call.replayed_as && h("span.badge", "replayed"),
      call.resolution && h("span.badge", "dealt with"),
      badge(call.status),
    ],
  };
}
