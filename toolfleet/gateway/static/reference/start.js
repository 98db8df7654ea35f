// The steps from nothing to a first request.
import { h, redraw } from "../core/dom.js";
import { prose } from "./schemas.js";

export const GATEWAY = new URL(".", location.href).href.slice(0, -1);

const CALLS = [{ id: "call_1", name: "find_order", arguments: { order_id: "A-1001" } }];
const ANSWER = `{
  "id": "6281085776cccc517a70e354f5317ea3",
  "done": true,
  "results": [
    {"id": "call_1", "name": "find_order", "status": "ok", "content": "…", "value": {…}, …}
  ],
  …
}`;

let copied;

/** A shell command with a button that copies it. Browsers offer the clipboard only over HTTPS or loopback. */
export function command(lines) {
  const copy = async () => {
    await navigator.clipboard.writeText(lines);
    copied = lines;
    redraw();
  };
  const button =
    navigator.clipboard &&
    h("button", { type: "button", onclick: copy }, copied === lines ? "Copied" : "Copy");
  return h("div.command", h("pre", h("code", lines)), button);
}

export function curl(method, path, { body, needsToken = true, streams = false } = {}) {
  const options = `${streams ? "--no-buffer " : ""}${method === "GET" || body ? "" : `-X ${method} `}`;
  const lines = [
    `curl ${options}"${GATEWAY}${path}"`,
    needsToken && '-H "Authorization: Bearer $TOKEN"',
    body && `-H 'Content-Type: application/json'`,
    body && `-d '${JSON.stringify(body)}'`,
  ];
  return command(lines.filter(Boolean).join(" \\\n  "));
}

function step(title, words, ...more) {
  return h("li.card", h("h3", title), h("p", prose(words)), more);
}

export function firstRequest() {
  return h(
    "section",
    { id: "start" },
    h("h2", "Your first request"),
    h(
      "ol.start",
      step(
        "Make a token",
        "Run this where toolfleet is installed, with the gateway's `TOOLFLEET_URL`. The scope `submit` may run calls. " +
          "`approve` decides approvals, `operate` searches and replays, and `metrics` reads figures.",
        command("TOKEN=$(toolfleet token create my-backend --scope submit)"),
      ),
      step(
        "See which tools there are",
        "The answer goes straight into a model's `tools` parameter. It is empty until a worker has started: " +
          "`toolfleet worker toolfleet.demo_shop:registry` serves the tool that is used below.",
        curl("GET", "/v1/tools?provider=openai"),
      ),
      step(
        "Run a batch of calls",
        "`calls` may also be a model's whole response, as it came. Add an `Idempotency-Key` header to a request that you may retry.",
        curl("POST", "/v1/batches?wait=30", { body: { calls: CALLS } }),
        h(
          "p",
          prose(
            "Each call gets one result, in order. Hand its `content` back to the model. A failed call is a result too, with its own `status`.",
          ),
        ),
        h("pre.answer", ANSWER),
      ),
      step(
        "If it is not done",
        'A call may wait for a person. Then the answer has `"done": false` and a `reason`, and the batch goes on. Ask again with its `id`.',
        curl("GET", "/v1/batches/$ID?wait=30"),
      ),
    ),
  );
}
