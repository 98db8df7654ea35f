// A batch's calls, each with its attempts and waits on one time axis.
import { get, poll } from "./api.js";
import { h, text, toast, update } from "./dom.js";
import { number } from "./json.js";
import { badge, clock, duration, fact } from "./parts.js";

const PAGE = 200;
const MOST_CHARACTERS = 2000;
const SPANS = {
  queued: ["queued", ""],
  attempt: ["attempt", "busy"],
  back_off: ["back-off", "bad"],
  approval: ["approval", "waiting"],
};

const view = document.querySelector("#batch-view");
const [form, input, content] = ["form", "input", ".content"].map((selector) => view.querySelector(selector));

form.onsubmit = (event) => {
  event.preventDefault();
  location.hash = `batch/${encodeURIComponent(input.value.trim())}`;
};

export function show(id, signal) {
  input.value = id;
  const [summary, calls, more] = [h("div.card"), h("div.card"), h("button.more", "Show more")];
  let shown = PAGE;
  const draw = (batch) => {
    update(summary, describe(batch));
    update(calls, rows(batch, shown));
    more.hidden = batch.calls.length <= shown;
    more.onclick = () => {
      shown += PAGE;
      draw(batch);
    };
    if (!summary.isConnected) content.replaceChildren(summary, calls, more);
    return batch.done;
  };
  const fail = (error) => {
    if (error.status !== 404) return toast(error);
    content.replaceChildren(h("p.empty", text(error.message)));
    return true;
  };
  content.replaceChildren(h("p.empty", id ? "" : "Enter a batch's id, or follow the link on an approval."));
  if (id) poll(() => get(`batches/${encodeURIComponent(id)}/timeline`, { signal }).then(draw), signal, fail);
}

function describe(batch) {
  const counts = Object.entries(batch.counts).map(([state, count]) => `${count} ${state.replaceAll("_", " ")}`);
  return [
    h("div.heading", badge(batch.done ? "done" : "pending"), text(batch.reason ?? counts.join(", "))),
    h(
      "p.facts",
      fact("Calls", batch.calls.length),
      fact("Requested for", batch.identity),
      fact("Session", batch.session_id),
      fact("Submitted", clock(batch.submitted_at)),
    ),
  ];
}

function rows(batch, most) {
  const now = Date.now() / 1000;
  const start = number(batch.submitted_at);
  const endOf = (span) => number(span.end ?? Math.max(now, number(span.start)));
  const length = Math.max(0.001, ...batch.calls.map((call) => endOf(call.timeline.at(-1)) - start));
  return batch.calls.slice(0, most).map((call) => {
    const [track, steps] = [h("div.track", { ariaHidden: true }), h("ol.steps")];
    for (const span of call.timeline) {
      const [label, tone] = SPANS[span.kind];
      const seconds = endOf(span) - number(span.start);
      const bar = track.appendChild(h(`span.${tone}`));
      bar.style.left = `${(100 * (number(span.start) - start)) / length}%`;
      bar.style.width = `${(100 * seconds) / length}%`;
      const failure = span.kind === "attempt" && span !== call.timeline.at(-1) && span.detail;
      steps.append(h(`li.${tone}`, `${label} ${duration(seconds)}`, failure ? [" (", text(failure), ")"] : null));
    }
    const result = call.result?.content ?? "";
    const cut = result.length > MOST_CHARACTERS ? `${result.slice(0, MOST_CHARACTERS)}…` : result;
    const heading = h("div.heading", h("span.soft", call.index), h("b", text(call.name)), badge(call.state));
    return h("div.call", heading, track, steps, h("pre", text(cut)));
  });
}
