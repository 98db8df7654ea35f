// What needs attention now, worst first.
import { h } from "../core/dom.js";
import { notice } from "../parts/basics.js";
import { counted, text } from "../parts/text.js";
import { relative } from "../parts/time.js";
import { toCalls } from "./links.js";

// A dead worker stays in the table of workers for longer.
const RECENT_SECONDS = 3600;

function alert(tone, headline, ...details) {
  return notice(tone, h("b", headline), " ", details);
}

export function alerts(status) {
  const { lost_calls: lost, held_back: heldBack } = status;
  const lostCalls = toCalls({ status: "lost" }, counted(lost, "lost call"));
  const all = [
    lost > 0 && alert("bad", lostCalls, "may have run, and nobody has dealt with that yet."),
    heldBack && alert("bad", "Workers are holding back:", text(heldBack)),
    ...aboutWorkers(status),
    ...status.tools.map(aboutTool),
  ].filter(Boolean);
  const calm = notice("good", "No lost calls, no paused tools, and no worker died in the last hour.");
  return h("div.alerts", all.length > 0 ? all : calm);
}

function aboutWorkers({ workers, dead_workers: dead, now }) {
  const recent = dead.filter((worker) => now - worker.died_at < RECENT_SECONDS);
  const who = recent.length === 1 ? ["The worker ", text(recent[0].name)] : `${recent.length} workers`;
  const troubled = workers.filter((worker) => worker.trouble);
  return [
    workers.length === 0 &&
      alert("bad", "No worker is running.", "Start one with ", h("code", "toolfleet worker")),
    recent.length > 0 &&
      alert(
        "bad",
        [who, " died"],
        recent.length > 1 && "lately, the last ",
        relative(recent[0].died_at),
        ".",
      ),
    ...troubled.map(({ name, trouble }) =>
      alert("bad", ["The worker ", text(name), " can't work:"], text(trouble)),
    ),
  ];
}

function aboutTool({ name, paused, served, waiting }) {
  const queued = `${counted(waiting, "call waits", "calls wait")}.`;
  if (!paused) return !served && waiting > 0 && alert("bad", ["No worker serves ", text(name), "."], queued);
  return alert(
    "waiting",
    [text(name), " is paused"],
    "by ",
    text(paused.by),
    " (",
    relative(paused.at),
    "). ",
    queued,
  );
}
