// BullMQ, a job a call, sent with addBulk and gathered from QueueEvents.
// `node bullmq.cjs worker` is a worker. `node bullmq.cjs producer` does what benchmarks/load.py does.

const { readFileSync } = require("node:fs");
const { availableParallelism } = require("node:os");
const { setTimeout: sleep } = require("node:timers/promises");
const { Queue, QueueEvents, Worker } = require("bullmq");

const { hostname, port } = new URL(process.env.BENCH_REDIS);
const connection = { host: hostname, port: Number(port) };
const [SLOTS, LOOKUP_MS, COMPUTE_US, PAGE] = [256, 50, 5000, 2000];
const WARM_UP = 1; // Longer than Python's, for the compiler.

const now = () => performance.now() / 1000;

const tools = {
  echo: (value) => value,
  whole_batch: (values) => values.map(tools.echo),
  lookup: (value) => sleep(LOOKUP_MS, value.padEnd(PAGE, "x")),
  compute(value) {
    const before = process.cpuUsage();
    let used;
    do used = process.cpuUsage(before);
    while (used.user + used.system < COMPUTE_US);
    return value.padEnd(PAGE, "x");
  },
};

function toolFor(work, value) {
  if (work !== "mix") return work;
  return Number.parseInt(value, 10) % 10 ? "lookup" : "compute";
}

// One listener for all of a queue's jobs, which spares the script that waitUntilFinished runs for each.
async function openQueue(name, waiting) {
  const queue = new Queue(name, { connection });
  const events = new QueueEvents(name, { connection, lastEventId: `${Date.now()}-0` });
  events.on("completed", ({ jobId, returnvalue }) => {
    waiting.get(jobId)?.(returnvalue);
    waiting.delete(jobId);
  });
  events.on("failed", ({ failedReason }) => {
    throw new Error(failedReason);
  });
  await Promise.all([queue.waitUntilReady(), events.waitUntilReady()]);
  return (jobs) => {
    if (jobs.length > 1) return queue.addBulk(jobs);
    return jobs[0] && queue.add(jobs[0].name, jobs[0].data, jobs[0].opts);
  };
}

// If `sandboxed`, jobs that compute have a queue of their own, so that they don't block the event loop.
async function connect(sandboxed) {
  const waiting = new Map();
  const add = await openQueue("bench", waiting);
  const addSandboxed = sandboxed && (await openQueue("sandboxed", waiting));
  const computes = (job) => job.name === "compute";
  let sent = 0;

  return async (work, values) => {
    const whole = work === "whole_batch";
    const jobs = (whole ? [values] : values).map((data) => ({
      name: toolFor(work, data),
      data,
      opts: { jobId: `${process.pid}-${sent++}` },
    }));
    const answers = jobs.map((job) => new Promise((resolve) => waiting.set(job.opts.jobId, resolve)));
    if (sandboxed) {
      await Promise.all([add(jobs.filter((job) => !computes(job))), addSandboxed(jobs.filter(computes))]);
    } else {
      await add(jobs);
    }
    return whole ? answers[0] : Promise.all(answers);
  };
}

async function produce({ load, arrivals }) {
  const run = await connect(load.interface === "sandboxed");
  const latencies = [];
  let number = 0;

  async function send(started) {
    const values = Array.from({ length: load.batch }, () => String(number++).padEnd(load.payload, "x"));
    const results = await run(load.tool, values);
    if (values.some((value, index) => results[index] !== value.padEnd(load.result, "x"))) {
      throw new Error(`wrong results: ${String(results).slice(0, 300)}`);
    }
    latencies.push(now() - started);
  }

  function closedLoop(seconds, pause) {
    const until = now() + seconds;
    const lane = async () => {
      do {
        await send(now());
        if (pause) await sleep(pause * 1000);
      } while (now() < until);
    };
    return Promise.all(Array.from({ length: load.in_flight }, lane));
  }

  async function openLoop() {
    const [began, batches] = [now(), []];
    for (const arrival of arrivals) {
      const early = began + arrival - now();
      if (early > 0.0005) await sleep(Math.round(early * 1000));
      batches.push(send(Math.min(began + arrival, now())));
    }
    await Promise.all(batches);
  }

  await closedLoop(WARM_UP, 0);
  latencies.length = 0;
  const started = now();
  await (arrivals.length ? openLoop() : closedLoop(load.seconds, load.pause));
  console.log(JSON.stringify({ seconds: now() - started, latencies, cpu: {} }));
}

const processor = async (job) => tools[job.name](job.data);

if (require.main !== module) {
  module.exports = processor; // A sandbox has loaded this file.
} else if (process.argv[2] === "worker") {
  new Worker("bench", processor, { connection, concurrency: SLOTS });
  new Worker("sandboxed", __filename, { connection, concurrency: 2 * availableParallelism() });
} else {
  produce(JSON.parse(readFileSync(0, "utf8")));
}
