// Draws the API reference from openapi.json.
import { h, mount } from "./core/dom.js";
import { example, fields, fieldsOf, follow, prose, type } from "./reference/schemas.js";
import { curl, firstRequest } from "./reference/start.js";

const { info, paths, components } = await (await fetch("openapi.json")).json();
const operations = Object.entries(paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, described]) => ({
    path,
    method: method.toUpperCase(),
    ...described,
  })),
);
const tags = [...new Set(operations.map(({ tags }) => tags[0]))];

function title(tag) {
  return tag[0].toUpperCase() + tag.slice(1).replaceAll("_", " ");
}

function answer([status, { description, content = {} }]) {
  const bodies = Object.entries(content).map(([media, { schema }]) =>
    media.endsWith("json") ? type(schema) : h("code", media),
  );
  return h("div", h("dt", status), h("dd", status === "200" ? bodies : prose(description)));
}

function operation({
  path,
  method,
  operationId,
  summary,
  description,
  security,
  parameters,
  requestBody,
  responses,
}) {
  const scopes = security.flatMap((each) => each.token);
  const body = requestBody?.content["application/json"].schema;
  const shellPath = path.replace(/{(\w+)}/g, (_, name) => `$${name.toUpperCase()}`);
  const streams = "text/event-stream" in (responses[200]?.content ?? {});
  const named = parameters.map((each) => ({
    ...each,
    description: `In the ${each.in}. ${each.description}`,
  }));
  return h(
    "details.card",
    { id: operationId },
    h(
      "summary",
      h("span.badge", { class: { GET: "busy", POST: "good" }[method] ?? "bad" }, method),
      h("code", path),
      h("span.soft", prose(summary)),
    ),
    h(
      "p",
      prose(description),
      " ",
      scopes.length ? `Needs a token with the scope ${scopes.join(" or ")}.` : "Needs no token.",
    ),
    curl(method, shellPath, {
      body: body && example(body, components),
      needsToken: scopes.length > 0,
      streams,
    }),
    named.length > 0 && [h("h3", "Parameters"), fields(named)],
    body && [h("h3", "Body"), fieldsOf(follow(body, components))],
    h("h3", "Answers"),
    h("dl.fields", Object.entries(responses).map(answer)),
  );
}

function model([name, schema]) {
  return h(
    "div.card",
    { id: name },
    h("h3", name),
    h("p", prose(schema.description)),
    schema.properties ? fieldsOf(schema) : type(schema),
  );
}

mount(document.querySelector("main"), () => [
  h("h1", `HTTP API ${info.version}`),
  h("p", info.description, " An error is a ", h("a", { href: "#Problem" }, "Problem"), "."),
  h("p.contents", ...[...tags, "schemas"].map((tag) => h("a", { href: `#${tag}` }, title(tag)))),
  firstRequest(),
  tags.map((tag) =>
    h(
      "section",
      { id: tag },
      h("h2", title(tag)),
      operations.filter((each) => each.tags[0] === tag).map(operation),
    ),
  ),
  h("section", { id: "schemas" }, h("h2", "Schemas"), Object.entries(components.schemas).map(model)),
]);
// The browser looked for the address's target before there was one.
document.getElementById(location.hash.slice(1))?.scrollIntoView();
