// Draws the API reference from openapi.json.
import { h, table } from "./dom.js";

const LIMITS = { minimum: "≥", exclusiveMinimum: ">", maximum: "≤", exclusiveMaximum: "<", maxLength: "length ≤" };

/** Text in which `backticks` mark code. */
function prose(words = "") {
  return words.split("`").map((part, index) => (index % 2 ? h("code", part) : part));
}

function type(schema) {
  if (schema.$ref) {
    const name = schema.$ref.split("/").pop();
    return h("a", { href: `#${name}` }, name);
  }
  if (schema.anyOf) return h("span", schema.anyOf.map((each, index) => [index ? " or " : "", type(each)]));
  if (schema.enum) return h("code", schema.enum.join(" | "));
  if (schema.items?.type || schema.items?.$ref) return h("span", "array of ", type(schema.items));
  const limits = Object.keys(LIMITS).filter((key) => key in schema).map((key) => `${LIMITS[key]} ${schema[key]}`);
  return h("span", schema.type ?? "any", limits.length > 0 && h("span.soft", ` (${limits.join(", ")})`));
}

function operation(path, method, { summary, description, security, parameters, requestBody, responses }) {
  const scopes = security.flatMap((each) => each.token);
  const content = (body) => Object.entries(body.content).map(([media, { schema }]) => [type(schema), " ", h("code.soft", media)]);
  return h(
    "details.card",
    h("summary", h(`span.badge.${method === "get" ? "busy" : "good"}`, method.toUpperCase()), h("code", path), h("span.soft", summary)),
    h("p", prose(description)),
    h("p", scopes.length ? `Needs a bearer token with the scope ${scopes.join(" or ")}.` : "Needs no token."),
    requestBody && h("p", "Body: ", content(requestBody)),
    parameters.length > 0 &&
      table(["Parameter", "In", "Type", "Meaning"], parameters.map((p) => [h("code", p.name), p.in, type(p.schema), prose(p.description)])),
    table(
      ["Status", "Body", "Meaning"],
      Object.entries(responses).map(([status, each]) => [status, h("span", content(each)), prose(each.description)]),
    ),
  );
}

function model(name, { description, properties, required }) {
  const rows = Object.entries(properties).map(([field, schema]) => [
    [h("code", field), required.includes(field) ? " *" : ""],
    type(schema),
    prose(schema.description),
  ]);
  return h("section.card", { id: name }, h("h2", name), h("p", prose(description)), table(["Field (* required)", "Type", ""], rows));
}

const { info, paths, components } = await (await fetch("openapi.json")).json();
document.querySelector("main").append(
  h("h1", `HTTP API ${info.version}`),
  h("p", info.description),
  ...Object.entries(paths).flatMap(([path, methods]) => Object.entries(methods).map((each) => operation(path, ...each))),
  h("h1", "Schemas"),
  ...Object.entries(components.schemas).map((each) => model(...each)),
);
