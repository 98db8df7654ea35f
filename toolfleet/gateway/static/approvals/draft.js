// The state of the edit form: a tree of fields, built from a tool's JSON Schema and a call's arguments.
// A field that nobody touched gives back its very value, so that an edit changes only what was typed.
import { Exact, isNumber, isObject, parse, same, stringify } from "../core/json.js";

const NUMBER = /^-?\d+(\.\d+)?([eE][+-]?\d+)?$/;
const MOST_REFERENCES = 20;
// A longer list is edited as JSON, since a control for each item would make typing lag.
const MOST_ITEMS = 300;
const BOUNDS = [
  ["minimum", (value, bound) => value >= bound, "at least"],
  ["exclusiveMinimum", (value, bound) => value > bound, "more than"],
  ["maximum", (value, bound) => value <= bound, "at most"],
  ["exclusiveMaximum", (value, bound) => value < bound, "less than"],
];

function typeOf(value) {
  if (value === null) return "null";
  if (Array.isArray(value)) return "array";
  return isNumber(value) ? "number" : typeof value;
}

/** The schema with its reference followed. */
function resolve(given, root) {
  let schema = isObject(given) ? given : {};
  for (let followed = 0; followed < MOST_REFERENCES; followed += 1) {
    const { $ref, allOf, ...rest } = schema;
    const names = $ref?.startsWith("#") && $ref.split("/").slice(1);
    const target = names ? names.reduce((at, name) => at?.[name], root) : allOf?.length === 1 && allOf[0];
    if (!isObject(target)) break;
    schema = { ...target, ...rest };
  }
  return schema;
}

/** One schema for each type that the value may have. */
function alternatives(given, root) {
  const { anyOf, oneOf, ...schema } = resolve(given, root);
  const branches = (anyOf ?? oneOf ?? [{}]).map((branch) => ({ ...resolve(branch, root), ...schema }));
  return branches.flatMap((branch) => [branch.type].flat().map((type) => ({ ...branch, type })));
}

function fits(schema, value) {
  if (schema.enum) return schema.enum.some((option) => same(option, value));
  if (schema.type === "integer") return isNumber(value) && Number.isInteger(Number(value));
  if (schema.type !== "object" || !isObject(value)) return schema.type === typeOf(value);
  // Objects in a union are told apart by their required and constant members.
  const agrees = ([name, member]) => member.const === undefined || same(member.const, value[name]);
  return (
    (schema.required ?? []).every((name) => name in value) &&
    Object.entries(schema.properties ?? {}).every(agrees)
  );
}

export class Field {
  /** "text", "number", "choice", "object", "list", or "json" where the schema says too little. */
  kind;
  /** What the control has in it, or undefined until the user changes it. */
  typed;
  /** The fields of an object or a list. Undefined while it has no value. */
  children;
  /** What the gateway said of it, until it changes. */
  refusal;
  #root;

  /** `original` is undefined for an argument that the call left out. */
  constructor({ name, schema, original, required, root }) {
    const all = alternatives(schema, root);
    const typed = all.filter((each) => each.type !== "null");
    this.#root = root;
    this.name = name;
    this.original = original;
    this.required = required;
    this.nullable = typed.length < all.length;
    // A Decimal comes as a string whose schema also allows a number.
    const numeric =
      typeof original === "string" && NUMBER.test(original) && typed.find(({ type }) => type === "number");
    this.schema = numeric || (typed.find((each) => fits(each, original)) ?? typed[0] ?? {});
    this.options = this.schema.enum ?? (this.schema.const === undefined ? undefined : [this.schema.const]);
    const type = this.schema.type ?? typeOf(original);
    if (type === "boolean") this.options ??= [true, false];
    const kinds = { string: "text", number: "number", integer: "number", object: "object", array: "list" };
    this.kind = this.options ? "choice" : (kinds[type] ?? "json");
    if (Array.isArray(original) && original.length > MOST_ITEMS) this.kind = "json";
    if (this.nested && (original != null || (required && !this.nullable))) this.expand();
  }

  get nested() {
    return this.kind === "object" || this.kind === "list";
  }

  get text() {
    if (this.typed !== undefined) return this.typed;
    if (this.original == null) return "";
    return this.kind === "choice" || this.kind === "json" ? stringify(this.original) : String(this.original);
  }

  type(text) {
    this.typed = text;
    this.refusal = undefined;
  }

  /** Gives an object or a list its fields. */
  expand() {
    this.children = [];
    if (this.kind === "list") {
      for (const item of this.original ?? []) this.addItem(item);
      return;
    }
    const { properties = {}, required = [], additionalProperties } = this.schema;
    const given = new Map(Object.entries(this.original ?? {}));
    for (const name of new Set([...given.keys(), ...Object.keys(properties)])) {
      const schema = Object.hasOwn(properties, name) ? properties[name] : additionalProperties;
      this.#add({ name, schema, original: given.get(name), required: required.includes(name) });
    }
  }

  addItem(original) {
    this.children ??= [];
    this.#add({
      schema: this.schema.prefixItems?.[this.children.length] ?? this.schema.items,
      original,
      required: true,
    });
  }

  #add(described) {
    this.children.push(new Field({ ...described, root: this.#root }));
  }

  /** The field at `path`, or the deepest one on the way. */
  at([first, ...rest]) {
    const child =
      this.kind === "list" ? this.children?.[first] : this.children?.find(({ name }) => name === first);
    return child ? child.at(rest) : this;
  }

  /** `{value}`, which is undefined where it is left out, or `{mistake}` in words for the user. */
  read() {
    if (this.nested) return this.#readChildren();
    if (this.typed === undefined && this.original !== undefined) return { value: this.original };
    const text = this.kind === "text" ? this.text : this.text.trim();
    if (text === "") return this.#readEmpty();
    if (this.kind === "text") return this.#readText(text);
    if (this.kind === "number") return this.#readNumber(text);
    try {
      return { value: parse(text) };
    } catch {
      return { mistake: 'Write this as JSON, such as 12, "some text" or ["a", "b"].' };
    }
  }

  #readChildren() {
    if (!this.children) return { value: this.original };
    const read = this.children.map((child) => child.read());
    if (read.some(({ mistake }) => mistake)) return { mistake: "Correct the marked fields." };
    if (this.kind === "list") return { value: read.map(({ value }) => value) };
    const members = this.children.map(({ name }, index) => [name, read[index].value]);
    return { value: Object.fromEntries(members.filter(([, value]) => value !== undefined)) };
  }

  #readEmpty() {
    if (this.original === undefined && !this.required) return { value: undefined };
    if (this.nullable) return { value: null };
    return this.kind === "text" ? this.#readText("") : { mistake: "This needs a value." };
  }

  #readText(text) {
    const { minLength = 0, maxLength = Infinity } = this.schema;
    const length = [...text].length;
    if (length < minLength) return { mistake: `This needs at least ${minLength} characters.` };
    if (length > maxLength) return { mistake: `This takes at most ${maxLength} characters, not ${length}.` };
    // A browser turns every line ending in a text area into LF.
    return { value: String(this.original).includes("\r\n") ? text.replace(/\r?\n/g, "\r\n") : text };
  }

  #readNumber(text) {
    const whole = this.schema.type === "integer";
    const example = whole ? "1250" : "1250.50";
    if (!NUMBER.test(text)) {
      if (/^-?\d[\d.,'\s]*$/.test(text))
        return { mistake: `Use no commas or spaces. Write it like ${example}.` };
      return { mistake: `Enter only a number, with no currency sign or words, like ${example}.` };
    }
    if (whole && !/^-?\d+(\.0+)?$/.test(text)) return { mistake: "Enter a whole number." };
    const broken = BOUNDS.find(
      ([key, holds]) => isNumber(this.schema[key]) && !holds(Number(text), this.schema[key]),
    );
    if (broken) return { mistake: `This must be ${broken[2]} ${this.schema[broken[0]]}.` };
    const digits = text.replace(/^(-?)0+(?=\d)/, "$1");
    return {
      value: typeof this.original === "string" ? digits : new Exact(whole ? digits.split(".")[0] : digits),
    };
  }
}

export function draftOf(schema, values) {
  return new Field({ schema: { ...schema, type: "object" }, original: values, required: true, root: schema });
}
