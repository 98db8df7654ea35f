// Workers, queues, and each tool's last minute.
import { get, poll } from "./api.js";
import { h, table, text, toast, update } from "./dom.js";
import { number } from "./json.js";
import { duration } from "./parts.js";

const content = document.querySelector("#fleet-view .content");

export function show(_, signal) {
  poll(async () => update(content, draw(await get("status", { signal }))), signal, toast);
}

function draw({ workers, queues, tools, pending_approvals: pending }) {
  const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);
  const figure = (label, value) => h("div.card", h("b", value.toLocaleString()), h("span.soft", label));
  const time = (seconds) => (number(seconds) ? duration(number(seconds)) : "–");
  const named = (name, served) => [text(name), " ", !served && h("span.badge.bad", "no worker")];
  const section = (title, columns, rows, none) =>
    h("div.card", h("h2", title), rows.length ? table(columns, rows) : h("p.soft", none));
  return [
    h(
      "div.figures",
      figure("Workers", workers.length),
      figure("Running calls", sum(workers, "running")),
      figure("Waiting calls", sum(queues, "depth")),
      figure("Pending approvals", pending),
    ),
    section(
      "Tools, over the last minute",
      ["Tool", "Errors", "Waiting", "Attempts", "Per second", "p50 ≤", "p99 ≤"],
      tools.map((tool) => [
        named(tool.name, tool.served),
        tool.errors ? h("span.badge.bad", tool.errors) : 0,
        tool.waiting,
        tool.attempts,
        number(tool.per_second).toFixed(2),
        time(tool.p50),
        time(tool.p99),
      ]),
      "No worker has advertised a tool yet.",
    ),
    section(
      "Queues",
      ["Queue", "Waiting", "Age", "Workers"],
      queues.map((queue) => [named(queue.name, queue.workers), queue.depth, time(queue.age), queue.workers]),
      "There are none yet.",
    ),
    section(
      "Workers",
      ["Worker", "Queues", "Tools", "Slots in use"],
      workers.map((each) => [text(each.name), text(each.queues.join(", ")), each.tools, `${each.running} of ${each.concurrency}`]),
      "None is running, so calls wait. Start one with toolfleet worker.",
    ),
  ];
}
