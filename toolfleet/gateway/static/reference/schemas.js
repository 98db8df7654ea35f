// Describes the OpenAPI document's schemas, and makes an example of each.
import { h } from "../core/dom.js";

const LIMITS = {
  minimum: "≥",
  exclusiveMinimum: ">",
  maximum: "≤",
  exclusiveMaximum: "<",
  maxLength: "length ≤",
};

/** Text in which `backticks` mark code. */
export function prose(words = "") {
  return words.split("`").map((part, index) => (index % 2 ? h("code", part) : part));
}

function nameOf({ $ref }) {
  return $ref.split("/").pop();
}

export function type(schema) {
  if (schema.$ref) return h("a", { href: `#${nameOf(schema)}` }, nameOf(schema));
  if (schema.anyOf) return schema.anyOf.map((each, index) => [index ? " or " : "", type(each)]);
  if (schema.enum) return h("code", schema.enum.join(" | "));
  if (schema.items?.anyOf) return ["array of (", type(schema.items), ")"];
  if (schema.items?.type || schema.items?.$ref || schema.items?.enum)
    return ["array of ", type(schema.items)];
  const limits = Object.keys(LIMITS).filter((key) => key in schema);
  const bounds = limits.map((key) => `${LIMITS[key]} ${schema[key]}`).join(", ");
  return [schema.type ?? "any", bounds && h("span.soft", ` (${bounds})`)];
}

/** A list of `{name, required, schema, description}`. */
export function fields(described) {
  const row = ({ name, required, schema, description }) =>
    h(
      "div",
      h("dt", h("code", name), required && h("span.soft", " required")),
      h("dd", h("p", type(schema)), h("p.soft", prose(description))),
    );
  return h("dl.fields", described.map(row));
}

export function fieldsOf({ properties = {}, required = [] }) {
  const describe = ([name, schema]) => ({
    name,
    schema,
    required: required.includes(name),
    description: schema.description,
  });
  return fields(Object.entries(properties).map(describe));
}

export function follow(schema, components) {
  return schema.$ref ? components.schemas[nameOf(schema)] : schema;
}

/** The smallest value that the schema accepts, from its own examples where it has them. */
export function example(given, components) {
  const schema = follow(given, components);
  const listed = schema.examples ?? schema.enum;
  if (listed) return listed[0];
  if (schema.anyOf) return example(schema.anyOf[0], components);
  if (schema.type !== "object") return { string: "…", array: [], boolean: false }[schema.type] ?? 0;
  return Object.fromEntries(
    (schema.required ?? []).map((name) => [name, example(schema.properties[name], components)]),
  );
}
