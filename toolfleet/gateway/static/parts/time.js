// Times and durations in words.
import { now } from "../core/clock.js";
import { h } from "../core/dom.js";

const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });

/** "340 ms", "4.2 s", "1 min 58 s". With `units` 1, only the largest unit. */
export function duration(seconds, units = 2) {
  if (seconds < 0.9995) return `${+(Math.max(0, seconds) * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  if (seconds < 10 && units > 1) return `${+seconds.toFixed(1)} s`;
  let rest = Math.round(seconds);
  const largest = UNITS.findIndex(([, size]) => rest >= size);
  const words = [];
  for (const [unit, size] of UNITS.slice(largest, largest + units)) {
    if (rest >= size) words.push(`${Math.floor(rest / size)} ${unit}`);
    rest %= size;
  }
  return words.join(" ");
}

export function dateAndTime(moment) {
  return DATE.format(moment * 1000);
}

export function timeOfDay(moment) {
  return TIME.format(moment * 1000);
}

/** "3 min ago" or "in 2 d", with the exact time on hover. */
export function relative(moment) {
  const past = now() - moment;
  const span = duration(Math.abs(past), past > 0 ? 1 : 2);
  const words = Math.abs(past) < 5 ? "just now" : past > 0 ? `${span} ago` : `in ${span}`;
  return h("time", { title: dateAndTime(moment) }, words);
}

export function exactly(moment) {
  return [dateAndTime(moment), " ", h("span.soft.whole", "(", relative(moment), ")")];
}
