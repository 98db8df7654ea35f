// Talks to the gateway. The token goes in a header and never in a cookie, so no other site can use it.
import { parse } from "./json.js";

const KEY = "toolfleet.token";

/** Dispatches `refused` when the gateway no longer accepts the token. */
export const session = Object.assign(new EventTarget(), {
  token: () => sessionStorage.getItem(KEY),
  keep: (token) => sessionStorage.setItem(KEY, token),
  forget: () => sessionStorage.removeItem(KEY),
});

async function send(path, { token, ...options }) {
  const headers = { authorization: `Bearer ${token ?? session.token()}`, "content-type": "application/json" };
  const response = await fetch(`v1/${path}`, { ...options, headers }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The gateway can't be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401 && !token) session.dispatchEvent(new Event("refused"));
  // A proxy's error page is not a problem document.
  const { detail } = await response.json().catch(() => ({}));
  const message = detail ?? `the gateway answered ${response.status}`;
  throw Object.assign(new Error(message[0].toUpperCase() + message.slice(1)), { status: response.status });
}

export async function get(path, options = {}) {
  return parse(await (await send(path, options)).text());
}

export function post(path, body) {
  return get(path, { method: "POST", body: JSON.stringify(body) });
}

export function page(path, { tool, limit, after }, signal) {
  const query = new URLSearchParams(Object.entries({ tool, limit, after }).filter(([, value]) => value));
  return get(`${path}?${query}`, { signal });
}

/** Yields `{name, data}` for each server-sent event. EventSource can't send a token. */
export async function* events(path) {
  // The gateway sends a comment every 15 s, so a longer silence is a dead connection.
  const silence = new AbortController();
  const patience = () => setTimeout(() => silence.abort(), 40_000);
  let timer = patience();
  try {
    const response = await send(path, { signal: silence.signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let read; !(read = await reader.read()).done; ) {
      clearTimeout(timer);
      timer = patience();
      const blocks = (rest + read.value).split("\n\n");
      rest = blocks.pop();
      for (const block of blocks) {
        const found = block.match(/^event: (.*)\ndata: (.*)/s);
        if (found) yield { name: found[1], data: parse(found[2]) };
      }
    }
  } finally {
    clearTimeout(timer);
    silence.abort();
  }
}

export function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** Calls `step` until it returns true or the signal aborts. A hidden tab rests, and a failure is tried again. */
export async function poll(step, signal, onError) {
  while (!signal.aborted) {
    const started = performance.now();
    if (!document.hidden && (await step().catch(onError))) return;
    await pause(Math.max(1000, 5 * (performance.now() - started)));
  }
}
