// The one way to read data. A view calls `query` as it draws. Whatever the last drawing asked for is kept
// fresh, tried again after a failure, and reported as stale when it is late. The rest is forgotten.
import { get } from "./client.js";
import { redraw } from "./dom.js";

const RETRY_MS = 1000;
const LATE_MS = 3000;
// A burst of changes costs a few requests, not one each.
const GAP_MS = 300;

const queries = new Map();
let asked = new Set();

class Query {
  /** The last answer, or undefined. */
  data;
  /** The last `Failure`, until an answer comes. */
  error;
  answeredAt;
  #options;
  #dueAt = Infinity;
  #timer;
  #request;
  #outdated = false;

  constructor(options) {
    this.#options = options;
    this.#schedule(options.delay);
  }

  get loading() {
    return this.data === undefined && !this.error;
  }

  get stale() {
    return Boolean(this.error?.passing) || performance.now() > this.#dueAt + LATE_MS;
  }

  /** Asks again soon. An answer that is on its way may be from before the change, so one more follows it. */
  refresh() {
    if (this.#request) this.#outdated = true;
    else this.#schedule(Math.max(0, (this.answeredAt ?? 0) + GAP_MS - performance.now()));
  }

  /** Gives up on a request that may hang on a dead connection, and asks again. */
  restart() {
    this.stop();
    this.#schedule(0);
  }

  stop() {
    clearTimeout(this.#timer);
    this.#request?.abort();
    this.#request = undefined;
  }

  #schedule(wait) {
    clearTimeout(this.#timer);
    this.#dueAt = Math.min(this.#dueAt, performance.now() + wait);
    // A hidden tab rests once it has something to show.
    if (wait < Infinity) this.#timer = setTimeout(() => (document.hidden && this.data) || this.#ask(), wait);
  }

  async #ask() {
    const { load, every, timeout, isFinal, onRecovery } = this.#options;
    const request = new AbortController();
    const giveUp = setTimeout(() => request.abort(), timeout);
    const started = performance.now();
    this.#request = request;
    this.#outdated = false;
    const outcome = await load(request.signal).then(
      (data) => ({ data, error: undefined, answeredAt: performance.now() }),
      (error) => ({ error }),
    );
    clearTimeout(giveUp);
    if (this.#request !== request) return;
    const recovered = this.stale && !outcome.error;
    Object.assign(this, outcome);
    this.#request = undefined;
    this.#dueAt = Infinity;
    // What is slow to answer is asked for less often.
    const rest =
      outcome.data && isFinal?.(outcome.data)
        ? Infinity
        : Math.max(every, Math.min(performance.now() - started, LATE_MS));
    this.#schedule(this.error?.passing ? RETRY_MS : this.#outdated ? GAP_MS : rest);
    if (recovered) onRecovery?.();
    redraw();
  }
}

/**
 * The data at `path`, asked for again `every` so many milliseconds.
 * `load(signal)` replaces the plain request, `delay` lets the user finish typing first, and
 * `isFinal(data)` says that it will not change again.
 */
export function query(path, options = {}) {
  if (!queries.has(path)) {
    const defaults = { load: (signal) => get(path, signal), every: 2000, timeout: 20_000, delay: 0 };
    queries.set(path, new Query({ ...defaults, ...options }));
  }
  asked.add(path);
  return queries.get(path);
}

/** Call it after each drawing. */
export function forgetUnasked() {
  for (const [path, each] of queries) {
    if (asked.has(path)) continue;
    each.stop();
    queries.delete(path);
  }
  asked = new Set();
}

/** The queries of the drawing that is under way. */
export function askedQueries() {
  return [...asked].map((path) => queries.get(path));
}

/** Says that the data under these paths has changed. */
export function refresh(prefix = "") {
  for (const [path, each] of queries) if (path.startsWith(prefix)) each.refresh();
}

export function restartStale() {
  for (const each of queries.values()) if (each.stale) each.restart();
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());
