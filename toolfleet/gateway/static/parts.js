// The pieces that several views show.
import { h, text } from "./dom.js";
import { format, number } from "./json.js";

const TONES = {
  good: ["ok", "approved", "done"],
  waiting: ["pending", "awaiting_approval", "retrying", "auth_required"],
  busy: ["running"],
  "": ["queued", "cancelled", "expired"],
};

export function badge(state) {
  const tone = Object.keys(TONES).find((each) => TONES[each].includes(state)) ?? "bad";
  return h(`span.badge.${tone}`, state.replaceAll("_", " "));
}

export function duration(seconds) {
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= size) return `${Math.floor(seconds / size)} ${unit}`;
  }
  if (seconds >= 1) return `${+seconds.toFixed(1)} s`;
  return `${+(Math.max(0, seconds) * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
}

export function clock(moment, timeStyle = "medium") {
  return new Date(number(moment) * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle });
}

function ago(date) {
  const seconds = Math.floor((Date.now() - date) / 1000);
  return seconds < 5 ? "just now" : `${duration(seconds)} ago`;
}

export function age(moment) {
  const date = new Date(number(moment) * 1000);
  return h("time", { dateTime: date.toISOString(), title: clock(moment) }, ago(date));
}

export function refreshAges() {
  for (const time of document.querySelectorAll("time")) {
    const now = ago(new Date(time.dateTime));
    if (time.textContent !== now) time.textContent = now;
  }
}

/** One row an argument. Those that differ from `before` stand out. */
export function argumentList(values, before = values) {
  const rows = Object.entries(values).map(([name, value]) => {
    const shown = typeof value === "string" && value.trim() ? h("div", text(value)) : h("div.literal", text(format(value)));
    return [h("dt", text(name)), h(format(value) === format(before[name] ?? null) ? "dd" : "dd.changed", shown)];
  });
  return h("div.arguments", rows.length ? h("dl", rows) : h("span.soft", "No arguments"));
}

export function fact(label, value) {
  return value ? h("span", `${label} `, h("b", text(value))) : null;
}

export function approvalFacts(approval, ...more) {
  const batch = h("a", { href: `#batch/${encodeURIComponent(approval.batch_id)}` }, "Batch timeline");
  return h("p.facts", fact("Requested for", approval.identity), fact("Session", approval.session_id), more, batch);
}
