// Listens for changes to the approvals, so that they show at once and not at the next poll.
import { events } from "./client.js";
import { redraw } from "./dom.js";
import { refresh } from "./queries.js";

// The gateway sends a keep-alive every 15 s.
const SILENCE_MS = 20_000;
const RETRY_MS = 1000;
const HIDDEN_MS = 15_000;

let count;
let listening = false;
let interrupt = () => {};

/** How many approvals wait, or undefined until that is known. The first call starts listening. */
export function pendingCount() {
  if (!listening) keepListening();
  listening = true;
  return count;
}

async function keepListening() {
  document.addEventListener("visibilitychange", () => interrupt());
  for (;;) {
    await listen();
    await new Promise((resolve) => {
      interrupt = resolve;
      setTimeout(resolve, document.hidden ? HIDDEN_MS : RETRY_MS);
    });
  }
}

async function listen() {
  const stream = new AbortController();
  interrupt = () => stream.abort();
  let silence = setTimeout(interrupt, SILENCE_MS);
  try {
    for await (const { name, data } of events("approvals/events", stream.signal)) {
      clearTimeout(silence);
      silence = setTimeout(interrupt, SILENCE_MS);
      if (name !== "change") continue;
      count = data.pending;
      refresh("approvals");
      redraw();
      // A browser has six connections to a host, so a hidden tab only looks in now and then.
      if (document.hidden) break;
    }
  } catch {
    // The queries report an outage, and the next stream starts with a change.
  } finally {
    clearTimeout(silence);
    stream.abort();
  }
}
