// A call's attempts and waits, as a bar on a time axis and in words.
import { now } from "../core/clock.js";
import { h } from "../core/dom.js";
import { words } from "../parts/basics.js";
import { text } from "../parts/text.js";
import { duration } from "../parts/time.js";

const KINDS = {
  attempt: { label: "attempt", tone: "busy" },
  back_off: { label: "back-off", tone: "bad" },
  approval: { label: "approval", tone: "waiting" },
};

function endOf(span) {
  return span.end ?? Math.max(now(), span.start);
}

/** The `{start, length}` of an axis that has room for all these timelines. */
export function axisOf(timelines) {
  const filled = timelines.filter((spans) => spans.length > 0);
  const start = Math.min(...filled.map((spans) => spans[0].start));
  return { start, length: Math.max(0.001, ...filled.map((spans) => endOf(spans.at(-1)) - start)) };
}

export function timeline(spans, axis = axisOf([spans])) {
  const percent = (seconds) => `${(100 * seconds) / axis.length}%`;
  const bar = (span) => {
    const style = { left: percent(span.start - axis.start), width: percent(endOf(span) - span.start) };
    return h("span", { class: KINDS[span.kind]?.tone, style });
  };
  const step = (span) => {
    const { label = words(span.kind), tone } = KINDS[span.kind] ?? {};
    const detail = span.kind !== "approval" && span !== spans.at(-1) && span.detail;
    const length = duration(endOf(span) - span.start);
    return h(
      "li",
      { class: tone },
      `${label} ${length}`,
      span.end === null && " so far",
      detail && [" (", text(detail), ")"],
    );
  };
  return h(
    "div.timeline",
    h("div.track", { "aria-hidden": "true" }, spans.map(bar)),
    h("ol.steps", spans.map(step)),
  );
}

/** What the tool last reported. */
export function progress({ message, done, total }) {
  const share = done != null && total > 0 && h("progress", { max: Number(total), value: Number(done) });
  const figures =
    done != null && `${done.toLocaleString()}${total > 0 ? ` of ${total.toLocaleString()}` : ""} `;
  return h("p.progress", share, figures, message && text(message));
}
