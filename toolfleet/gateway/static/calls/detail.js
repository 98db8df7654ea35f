// One call in full: its arguments, its whole result, where it ran, and what an operator can do about it.
import { link } from "../core/address.js";
import { path } from "../core/client.js";
import { h } from "../core/dom.js";
import { isObject } from "../core/json.js";
import { query } from "../core/queries.js";
import { may } from "../core/viewer.js";
import { badge, button, facts, notice, placeholder, section } from "../parts/basics.js";
import { detailPane } from "../parts/panes.js";
import { text } from "../parts/text.js";
import { exactly, relative } from "../parts/time.js";
import { showArguments, showValue } from "../parts/value.js";
import { askToCancel, askToReplay, askToResolve, canCancel, canReplay, idOf } from "./dialogs.js";
import { progress, timeline } from "./timeline.js";

/** `listed` is the list's copy, which shows until the whole call arrives. */
export function callDetail(id, listed) {
  const [, batch, index] = id.match(/^(.*?)(?:\.(\d+))?$/s);
  const source = query(path`batches/${batch}/calls/${index ?? 0}`);
  const call = source.data ?? listed;
  if (!call) return detailPane({ id, heading: h("h2", "Call"), content: placeholder(source) });
  const place = `call ${id}`;
  return detailPane({
    id,
    heading: [h("h2", text(call.tool), " ", h("span.soft", text(call.identity ?? ""))), badge(call.status)],
    actions: actions(call),
    content: [
      notices(call),
      call.progress && !call.result && section("Progress", progress(call.progress)),
      call.result && section("Result", showResult(call.result, place)),
      section(
        "Arguments",
        call.arguments
          ? showArguments(call.arguments, place)
          : h(
              "p.soft",
              "Arguments are kept only for calls that are unfinished, needed approval, or did not end ok.",
            ),
      ),
      call.timeline.length > 0 && section("Timeline", timeline(call.timeline)),
      section("Call", about(call)),
    ],
  });
}

export function showResult({ content, value, truncated }, place) {
  const shown = !truncated && (isObject(value) || Array.isArray(value)) ? value : content;
  return h(
    "div.well",
    showValue(shown, `${place}/result`),
    truncated && h("p.soft", "The tool returned more than this, which is past the limit on a result's size."),
  );
}

function actions(call) {
  // One button stands where another stood a moment ago, but each only opens a dialog.
  return [
    canCancel(call) && button("Cancel…", { tone: "bad", onclick: () => askToCancel(call) }),
    canReplay(call) && button("Replay…", { primary: true, onclick: () => askToReplay(call) }),
    canReplay(call) &&
      !call.resolution &&
      button("Mark as dealt with…", { onclick: () => askToResolve(call) }),
    h("a.end", { href: link("batch", call.batch_id) }, "Its batch"),
  ];
}

function notices(call) {
  const { reason, resolution, replayed_as: replay, replay_of: original } = call;
  return [
    reason && notice("waiting", h("b", "Why it waits: "), text(reason)),
    call.effect_unknown &&
      !resolution &&
      notice("bad", h("b", "Its effect is unknown. "), "The tool may have run. Check before you replay it."),
    resolution &&
      notice(
        "good",
        h("b", "Dealt with by ", text(resolution.by)),
        " ",
        relative(resolution.at),
        ": ",
        text(resolution.note),
      ),
    replay && notice("busy", "It was replayed. ", h("a", { href: link("batch", replay) }, "See the replay")),
    original &&
      notice(
        "busy",
        "This is a replay. ",
        h("a", { href: link("calls", idOf(original)) }, "See the first call"),
      ),
  ];
}

function about(call) {
  const filter = (name) =>
    call[name] && h("a", { href: link("calls", "", { [name]: call[name] }) }, text(call[name]));
  const approval = call.approval_id && may("approve");
  return facts([
    ["Identity", filter("identity")],
    ["Session", filter("session_id")],
    ["Worker", call.worker && text(call.worker)],
    ["Attempts", String(call.attempts)],
    ["Submitted", exactly(call.submitted_at)],
    ["Finished", call.result?.finished_at && exactly(call.result.finished_at)],
    ["Call id", call.id && h("code", text(call.id))],
    [
      "Approval",
      approval &&
        h("a", { href: link(call.result ? "history" : "pending", call.approval_id) }, "See the approval"),
    ],
  ]);
}
