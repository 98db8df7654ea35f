// The fleet now: what needs attention first, then the charts, tools, queues and workers.
import { link } from "../core/address.js";
import { path, post } from "../core/client.js";
import { h } from "../core/dom.js";
import { query } from "../core/queries.js";
import { may } from "../core/viewer.js";
import { badge, button, placeholder, table } from "../parts/basics.js";
import { openDialog } from "../parts/dialog.js";
import { counted, text } from "../parts/text.js";
import { duration, relative } from "../parts/time.js";
import { alerts } from "./alerts.js";
import { charts } from "./charts.js";
import { toCalls } from "./links.js";

export function fleetView() {
  const source = query("status");
  const status = source.data;
  return h(
    "div.page.fleet",
    { key: "fleet", "data-place": "fleet" },
    h("h1.unseen-label", "Fleet"),
    status
      ? [
          alerts(status),
          figures(status),
          charts(status.tools),
          tools(status),
          queues(status),
          workers(status),
          may("operate") && actions(),
        ]
      : placeholder(source),
  );
}

function figures({ workers, queues, pending_approvals: pending }) {
  const sum = (items, field) => items.reduce((total, item) => total + item[field], 0).toLocaleString();
  const figure = (label, value) => h("div.card", h("b", value), " ", h("span.soft", label));
  return h(
    "div.figures",
    figure("Workers", workers.length),
    figure("Running calls", toCalls({ status: "running" }, sum(workers, "running"))),
    figure("Waiting calls", toCalls({ status: "queued" }, sum(queues, "depth"))),
    figure("Pending approvals", may("approve") ? h("a", { href: link("pending") }, pending) : pending),
  );
}

function card(title, columns, rows, none) {
  return h(
    "section.card",
    { key: title },
    h("h2", title),
    rows.length > 0 ? table(title, columns, rows) : h("p.soft", none),
  );
}

function seconds(value) {
  return Number(value) ? duration(value) : "–";
}

function tools(status) {
  const row = (tool) => ({
    key: tool.name,
    cells: [
      [
        toCalls({ tool: tool.name }, text(tool.name)),
        " ",
        tool.paused && badge("paused"),
        " ",
        !tool.served && badge("dead", "no worker"),
      ],
      tool.errors ? toCalls({ tool: tool.name, status: "failed" }, badge("error", tool.errors)) : 0,
      tool.waiting ? toCalls({ tool: tool.name, status: "queued" }, tool.waiting) : 0,
      tool.retrying ? toCalls({ tool: tool.name, status: "retrying" }, tool.retrying) : 0,
      tool.attempts,
      tool.per_second.toFixed(2),
      seconds(tool.p50),
      seconds(tool.p99),
      may("operate") &&
        button(tool.paused ? "Resume…" : "Pause…", { key: "pause", onclick: () => askToSwitch(tool) }),
    ],
  });
  const columns = ["Tool", "Errors", "Waiting", "Retrying", "Attempts", "Per second", "p50 ≤", "p99 ≤", ""];
  return card(
    "Tools, over the last minute",
    columns,
    status.tools.map(row),
    "No worker has advertised a tool yet.",
  );
}

function askToSwitch({ name, paused, waiting }) {
  const verb = paused ? "Resume" : "Pause";
  const effect = paused
    ? `${counted(waiting, "waiting call")} will start.`
    : "No call of it will start on any worker. Running calls finish, and the others wait until it is resumed.";
  openDialog(() => ({
    title: [`${verb} `, text(name)],
    content: h("p", effect),
    confirm: verb,
    submit: () => post(path`tools/${name}/${verb.toLowerCase()}`),
  }));
}

function queues(status) {
  const row = ({ name, depth, age, workers }) => ({
    key: name,
    cells: [[text(name), " ", !workers && badge("dead", "no worker")], depth, seconds(age), workers],
  });
  return card(
    "Queues",
    ["Queue", "Waiting", "Longest wait", "Workers"],
    status.queues.map(row),
    "There are none yet.",
  );
}

function workers(status) {
  const cells = (worker, state, slots) => [text(worker.name), state, text(worker.queues.join(", ")), slots];
  const dead = status.dead_workers.map((worker) => ({
    cells: cells(
      worker,
      [badge("dead"), " ", relative(worker.died_at)],
      worker.lost ? toCalls({ status: "lost", period: 86400 }, `${worker.lost} lost`) : "–",
    ),
  }));
  const alive = status.workers.map((worker) => ({
    cells: cells(
      worker,
      [badge("ok", "up"), " started ", relative(worker.started_at)],
      `${worker.running} of ${worker.concurrency}`,
    ),
  }));
  return card(
    "Workers",
    ["Worker", "State", "Queues", "Slots in use"],
    [...dead, ...alive],
    "None is running.",
  );
}

function actions() {
  const row = ({ id, type, at, by, tool, batch_id: batch, index }) => {
    const target = index === null ? link("batch", batch) : link("calls", `${batch}.${index}`);
    const subject = batch ? h("a", { href: target }, text(tool ?? "the batch")) : text(tool ?? "");
    return { key: id, cells: [relative(at), text(by), type.replace(".", " "), subject] };
  };
  const rows = query("actions?limit=10", { every: 10_000 }).data?.map(row) ?? [];
  return card("What operators did last", ["When", "Who", "What", "Of"], rows, "Nothing yet.");
}
