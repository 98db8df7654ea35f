// A batch's calls on one time axis, failures first.
import { address, link } from "../core/address.js";
import { path } from "../core/client.js";
import { h } from "../core/dom.js";
import { query } from "../core/queries.js";
import { may } from "../core/viewer.js";
import {
  badge,
  button,
  empty,
  FAILURES,
  facts,
  placeholder,
  toneOf,
  UNFINISHED,
  words,
} from "../parts/basics.js";
import { Listing, moreButton, notePointer, rowsWanted } from "../parts/listing.js";
import { counted, text } from "../parts/text.js";
import { exactly } from "../parts/time.js";
import { showResult } from "./detail.js";
import { askToCancelBatch } from "./dialogs.js";
import { axisOf, progress, timeline } from "./timeline.js";

const ORDER = [...FAILURES, "denied", "cancelled", ...UNFINISHED, "ok"];

let shown = {};

export function batchView() {
  const { id } = address;
  if (shown.id !== id) shown = { id, typed: id, listing: new Listing((call) => call.index) };
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = link("batch", shown.typed.trim());
  };
  const oninput = (event) => Object.assign(shown, { typed: event.target.value });
  const box = { id: "batch-id", "aria-label": "Batch id", placeholder: "Batch id", spellcheck: "false" };
  return h(
    "div.page",
    { key: "batch", "data-place": link("batch", id, { state: address.filters.state }) },
    h(
      "div.heading",
      h("h1", "Batch"),
      h(
        "form",
        { onsubmit },
        h("input.mono", { ...box, value: shown.typed, oninput }),
        h("button", "Look up"),
      ),
    ),
    id ? content(id) : empty("Enter a batch's id, or follow the link on an approval or a call."),
  );
}

function content(id) {
  const source = query(path`batches/${id}/timeline`, { every: 1000, isFinal: (batch) => batch.done });
  const batch = source.data;
  if (!batch) return placeholder(source);
  const { state } = address.filters;
  const calls = batch.calls.filter((call) => !state || call.state === state);
  const rank = (call) => ORDER.indexOf(call.state);
  shown.listing.update(calls.sort((one, other) => rank(one) - rank(other)).slice(0, rowsWanted()));
  const axis = axisOf(batch.calls.map((call) => call.timeline));
  return [
    summary(batch),
    h(
      "div.card.calls",
      { onpointermove: notePointer, onpointerdown: notePointer },
      shown.listing.items.map((call) => row(batch, call, axis)),
      calls.length === 0 && empty("There are no such calls."),
    ),
    calls.length > rowsWanted() && moreButton(),
  ];
}

function summary(batch) {
  const total = (states) => states.reduce((sum, state) => sum + (batch.counts[state] ?? 0), 0);
  const [failed, unfinished, all] = [total(FAILURES), total(UNFINISHED), batch.calls.length];
  const verdict = [
    failed > 0 && h("span.verdict.bad", `${failed.toLocaleString()} of ${counted(all, "call")} failed`),
    !batch.done && h("span.verdict.waiting", `${unfinished.toLocaleString()} unfinished`),
    batch.done &&
      !failed &&
      h(
        "span.verdict",
        { class: total(["ok"]) === all && "good" },
        `${total(["ok"])} of ${counted(all, "call")} ok`,
      ),
  ];
  const chip = (state, label) => {
    const current = (address.filters.state ?? "") === state;
    const props = {
      key: state,
      id: `state-${state}`,
      class: toneOf(state),
      "aria-current": current && "true",
    };
    return h("a.badge", { ...props, href: link("batch", batch.id, { state }) }, label);
  };
  const present = ORDER.filter((state) => batch.counts[state]);
  const cancel = () => askToCancelBatch(batch.id, unfinished);
  return h(
    "div.card.summary",
    h(
      "div.heading",
      h("h2", verdict),
      !batch.done && may("operate") && button("Cancel…", { tone: "bad", onclick: cancel }),
    ),
    h(
      "p.chips",
      chip("", `all ${all}`),
      ...present.map((state) => chip(state, `${batch.counts[state]} ${words(state)}`)),
    ),
    facts([
      ["Why it waits", batch.reason && text(batch.reason)],
      ["Requested for", batch.identity && text(batch.identity)],
      ["Session", batch.session_id && text(batch.session_id)],
      ["Submitted", exactly(batch.submitted_at)],
    ]),
  );
}

function row(batch, call, axis) {
  const id = `${batch.id}.${call.index}`;
  const name = h("b", text(call.name));
  const waits = call.state === "awaiting_approval" && may("approve");
  return h(
    "div.call",
    { key: id },
    h(
      "p",
      h("span.soft", call.index),
      may("operate") ? h("a", { href: link("calls", id) }, name) : name,
      badge(call.state),
      waits && h("a", { href: link("pending", call.approval_id) }, "Decide"),
    ),
    h(
      "div",
      timeline(call.timeline, axis),
      call.result ? showResult(call.result, `call ${id}`) : call.progress && progress(call.progress),
    ),
  );
}
