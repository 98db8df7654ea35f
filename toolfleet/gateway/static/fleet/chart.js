// A small line chart over time. Pointing at it reads off the values at that moment.
import { h } from "../core/dom.js";
import { timeOfDay } from "../parts/time.js";

const HEIGHT = 100;

/** The index of the point under the pointer. All charts share it, so that they read off one moment. */
let pointedIndex;

/** 1, 2 or 5 times a power of ten. */
function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].find((step) => step * power >= value) * power;
}

/** `{top, middle, bottom}` are the marks, and `share(value)` is how high a value lies, from 0 to 1. */
function linearScale(peak) {
  const top = roundedUp(peak || 1);
  return { top, middle: top / 2, bottom: 0, share: (value) => value / top };
}

/** Four powers of ten, so that a slow p99 does not flatten the median. */
export function logarithmicScale(peak) {
  const top = 10 ** Math.max(0, Math.ceil(Math.log10(peak)));
  const share = (value) => Math.max(0, 1 + Math.log10(value / top) / 4);
  return { top, middle: top / 100, bottom: top / 10_000, share };
}

/** Each line is `{label, tone, read(point), filled}`, and `read` gives null where there is no value. */
export function chart({ title, points, lines, format, href, scaleFor = linearScale }) {
  const values = lines.map((line) => points.map(line.read));
  const peak = Math.max(0, ...values.flat().map(Number));
  const scale = scaleFor(peak);
  const last = points.length - 1;
  const at = pointedIndex === undefined ? last : Math.min(pointedIndex, last);
  const onpointermove = (event) => {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    pointedIndex = Math.max(0, Math.round(((event.clientX - left) / width) * last));
  };
  const onpointerleave = () => {
    pointedIndex = undefined;
  };
  const reading = (line, index) => {
    const value = values[index][at];
    return h(
      "span.reading",
      { class: line.tone },
      `${line.label} `,
      h("b", value == null ? "–" : format(value)),
    );
  };
  const plot = h(
    "svg",
    {
      viewBox: `0 0 ${last} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title}. Highest: ${format(peak)}`,
    },
    [0, HEIGHT / 2, HEIGHT].map((y) => h("line.grid", { x1: 0, x2: last, y1: y, y2: y })),
    lines.map((line, index) => paths(line, values[index], scale)).reverse(),
    pointedIndex !== undefined && h("line.cursor", { x1: at, x2: at, y1: 0, y2: HEIGHT }),
  );
  return h(
    "figure.card.chart",
    { key: title },
    h("figcaption", h("h3", href ? h("a", { href }, title) : title), lines.map(reading)),
    h(
      "div.plot",
      h(
        "div.scale",
        [scale.top, scale.middle, scale.bottom].map((mark) => h("span", format(mark))),
      ),
      h("div.canvas", { onpointermove, onpointerleave }, plot),
      h(
        "div.times",
        h("span", timeOfDay(points[0].at)),
        h("b", pointedIndex !== undefined && timeOfDay(points[at].at)),
        h("span", "now"),
      ),
    ),
  );
}

/** A missing value breaks the line, and a value on its own is a dot, as is the latest. */
function paths({ tone, filled }, values, scale) {
  const runs = [];
  values.forEach((value, x) => {
    if (value == null) return;
    if (values[x - 1] == null) runs.push([]);
    runs.at(-1).push({ x, y: (HEIGHT * (1 - scale.share(value))).toFixed(1) });
  });
  const dots = runs.filter((run) => run.length === 1 || run === runs.at(-1)).map((run) => run.at(-1));
  const through = (run) => run.map(({ x, y }) => `${x} ${y}`).join("L");
  const area = (run) => `M${run[0].x} ${HEIGHT}L${through(run)}V${HEIGHT}Z`;
  return [
    filled && h("path.area", { class: tone, d: runs.map(area).join("") }),
    h("path.dot", { class: tone, d: dots.map(({ x, y }) => `M${x} ${y}h0`).join("") }),
    h("path.curve", { class: tone, d: runs.map((run) => `M${through(run)}`).join("") }),
  ];
}
