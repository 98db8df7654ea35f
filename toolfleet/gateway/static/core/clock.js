// The fleet's clock. Every time comes from Redis, and this device's own clock may be minutes off.
import { get } from "./client.js";
import { query, restartStale } from "./queries.js";

let offset = Date.now() / 1000 - performance.now() / 1000;

/** Seconds since 1970. */
export function now() {
  return performance.now() / 1000 + offset;
}

/** Keeps the clock set. As the smallest request, it is also the first to notice an outage and its end. */
export function synchronize() {
  return query("time", { load, timeout: 4000, onRecovery: restartStale });
}

async function load(signal) {
  const sent = performance.now() / 1000;
  const answer = await get("time", signal);
  // The clock was read at some moment of the round trip. Correct only what that proves wrong.
  offset = Math.min(Math.max(offset, answer.now - performance.now() / 1000), answer.now - sent);
  return answer;
}
