// Rate, errors, latency and queue depth over the last hour, for the fleet or one tool.
import { address, link } from "../core/address.js";
import { withQuery } from "../core/client.js";
import { now } from "../core/clock.js";
import { h } from "../core/dom.js";
import { query } from "../core/queries.js";
import { may } from "../core/viewer.js";
import { placeholder } from "../parts/basics.js";
import { choice } from "../parts/filters.js";
import { duration } from "../parts/time.js";
import { chart, logarithmicScale } from "./chart.js";

const FEWEST_POINTS = 6;
const NUMBER = new Intl.NumberFormat(undefined, { notation: "compact", maximumSignificantDigits: 3 });
const number = (value) => NUMBER.format(Number(value));

export function charts(tools) {
  const { tool } = address.filters;
  const source = query(withQuery("status/series", { tool }), { every: 10_000 });
  const options = [["", "All tools"], ...tools.map(({ name }) => [name, name])];
  return [
    h("div.heading", h("h2", "The last hour"), choice("tool", "Tool in the charts", options)),
    h("div.charts", source.data ? describe(source.data, tool).map(chart) : placeholder(source)),
  ];
}

function describe({ step, points }, tool) {
  // The last point is not over yet.
  const elapsed = (point) => Math.min(step, Math.max(1, now() - point.at));
  const calls = (status) => may("operate") && link("calls", "", { tool, status, period: 3600 });
  return [
    {
      title: "Rate",
      href: calls(),
      format: number,
      lines: [
        {
          label: "attempts a second",
          tone: "busy",
          filled: true,
          read: (point) => point.attempts / elapsed(point),
        },
      ],
    },
    {
      title: "Errors",
      href: calls("failed"),
      format: number,
      lines: [
        { label: "in the minute", tone: "bad", filled: true, read: (point) => point.errors },
        { label: "lost", tone: "waiting", read: (point) => point.lost },
      ],
    },
    {
      title: "Latency",
      format: (seconds) => (seconds < 10 ? duration(seconds) : `${number(seconds)} s`),
      scaleFor: logarithmicScale,
      lines: [
        { label: "p50 ≤", tone: "busy", read: (point) => point.p50 },
        { label: "p99 ≤", tone: "waiting", read: (point) => point.p99 },
      ],
    },
    {
      title: "Queue depth",
      href: calls("queued"),
      format: number,
      lines: [{ label: "waiting", tone: "busy", filled: true, read: (point) => point.waiting }],
    },
  ].map((each) => ({ ...each, points: sinceFirstUp(points) }));
}

/** A fleet that is minutes old would otherwise be a sliver at the edge. */
function sinceFirstUp(points) {
  const first = points.findIndex((point) => point.waiting !== null || point.attempts > 0);
  return points.slice(Math.max(0, Math.min(first - 1, points.length - FEWEST_POINTS)));
}
