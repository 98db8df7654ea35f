// The one way to reach the gateway. The token goes in a header and never in a cookie, so no other site
// can use it.
import { parse, stringify } from "./json.js";
import { signOut, token } from "./session.js";

// Checking an edit waits for a worker, and a decision must not be given up on before the gateway does.
const ACTION_TIMEOUT_MS = 60_000;

/** `status` is undefined if no answer came. `fields` has a `{path, message}` for each wrong argument. */
export class Failure extends Error {
  constructor(message, status, fields = []) {
    super(message[0].toUpperCase() + message.slice(1));
    this.status = status;
    this.fields = fields;
  }

  /** Whether asking again may help. */
  get passing() {
    return !this.status || this.status >= 500 || [408, 429].includes(this.status);
  }
}

/** `path` with a query. Empty values are left out, and a list repeats its name. */
export function withQuery(path, values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const query = String(new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")));
  return query ? `${path}${path.includes("?") ? "&" : "?"}${query}` : path;
}

/** A template tag for paths, which escapes each value. */
export function path(texts, ...values) {
  return String.raw(texts, ...values.map(encodeURIComponent));
}

async function send(path, options) {
  const headers = { authorization: `Bearer ${token()}`, "content-type": "application/json" };
  // Without no-store, a browser makes a request wait for a stalled one to the same address.
  const response = await fetch(`v1/${path}`, { ...options, headers, cache: "no-store" });
  if (response.ok) return response;
  if (response.status === 401) signOut("The token is unknown or was revoked.");
  // A proxy's error page is not a problem document.
  const { detail, errors } = await response.json().catch(() => ({}));
  throw new Failure(detail || `the gateway answered ${response.status}`, response.status, errors);
}

async function exchange(path, options, unanswered) {
  try {
    const body = await (await send(path, options)).text();
    return body ? parse(body) : null;
  } catch (error) {
    throw error instanceof Failure ? error : new Failure(unanswered);
  }
}

export function get(path, signal) {
  return exchange(path, { signal }, "the gateway does not answer");
}

/** Up to `most` items of a paged listing whose answers have them under `name`. */
export async function getPages(path, name, most, signal) {
  const items = [];
  let after;
  do {
    const page = await get(withQuery(path, { limit: Math.min(200, most - items.length), after }), signal);
    items.push(...page[name]);
    after = page.next;
  } while (after && items.length < most);
  return { items, more: Boolean(after) };
}

export function post(path, body, method = "POST") {
  const options = { method, body: body && stringify(body), signal: AbortSignal.timeout(ACTION_TIMEOUT_MS) };
  return exchange(path, options, "no answer came, so this may or may not have been done");
}

/** Yields `{name, data}` for each server-sent event, and `{}` for a keep-alive. EventSource can't send a token. */
export async function* events(path, signal) {
  const reader = (await send(path, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const blocks = (rest + read.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const [, name, data] = block.match(/^event: (.*?)\ndata: (.*)/s) ?? [];
      yield { name, data: data && parse(data) };
    }
  }
}
