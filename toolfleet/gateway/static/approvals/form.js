// Draws the edit form: a control for each argument, with its mistakes beside it.
import { h } from "../core/dom.js";
import { stringify } from "../core/json.js";
import { button } from "../parts/basics.js";
import { hasUnseen, text } from "../parts/text.js";
import { showValue } from "../parts/value.js";

const LONG_CHARACTERS = 60;

/** `editable` is true or the names that may change. Mistakes show once a field is left, or the form `tried`. */
export function form(draft, { editable, secrets, tried, place }) {
  const fields = draft.children.map((field) => {
    if (editable === true || editable.includes(field.name))
      return draw(field, [field.name], { secrets, tried });
    return field.original !== undefined && locked(field, place);
  });
  return h("div.form", fields);
}

function locked({ name, original }, place) {
  return h(
    "div.field.locked",
    { key: name },
    h("span", text(name), " ", h("span.badge", "locked")),
    h("div.well", showValue(original, `${place}/${name}`)),
  );
}

function draw(field, path, context) {
  const label = typeof path.at(-1) === "number" ? `#${path.at(-1) + 1}` : text(field.name);
  const id = `field-${encodeURIComponent(JSON.stringify(path))}`;
  const ownMistake = !field.nested && (context.tried || field.left) && field.read().mistake;
  const mistake = ownMistake || field.refusal;
  const notes = h(
    "div.notes",
    { id: `${id}-notes` },
    mistake && h("p.mistake", text(mistake)),
    field.schema.description && h("p.soft", text(field.schema.description)),
  );
  if (field.nested)
    return h("fieldset", { key: id }, h("legend", label), notes, nested(field, path, context));
  const secret = context.secrets.some((each) => startsWith(path, each));
  const props = {
    id,
    value: field.text,
    "aria-invalid": Boolean(mistake) && "true",
    "aria-describedby": `${id}-notes`,
    oninput: (event) => field.type(event.target.value),
  };
  return h(
    "div.field",
    { key: id, class: isLong(field) && "wide" },
    h("label", { for: id }, label),
    control(field, props, secret),
    !secret && hasUnseen(field.text) && h("p.text.soft", "With its hidden characters: ", text(field.text)),
    notes,
  );
}

function startsWith(path, prefix) {
  return prefix.every((name, at) => String(name) === String(path[at]));
}

function isLong({ kind, original }) {
  if (kind === "json") return Array.isArray(original);
  return (
    kind === "text" &&
    typeof original === "string" &&
    (original.length > LONG_CHARACTERS || /[\r\n]/.test(original))
  );
}

function control(field, props, secret) {
  if (field.kind === "choice") {
    const option = (value) =>
      h("option", { value: stringify(value) }, typeof value === "string" ? value : stringify(value));
    const none = (field.nullable || field.original == null) && h("option", { value: "" }, "None");
    return h("select", props, none, field.options.map(option));
  }
  // `left` is set a moment late. A message that appeared at once would move a button under its click.
  const onblur = () => setTimeout(() => Object.assign(field, { left: true }), 250);
  const plain = {
    ...props,
    onblur,
    dir: "ltr",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
  };
  if (secret) return h("input", { ...plain, type: "password" });
  if (!isLong(field)) return h("input", { ...plain, inputmode: field.kind === "number" && "decimal" });
  const lines = field.text.split("\n").length + field.text.length / LONG_CHARACTERS;
  return h("textarea", {
    ...plain,
    value: field.text.replace(/\r\n?/g, "\n"),
    rows: Math.min(14, Math.ceil(lines)),
  });
}

function nested(field, path, context) {
  if (field.kind === "object") {
    if (!field.children) return button("Fill in", { onclick: () => field.expand() });
    return h(
      "div.members-form",
      ...field.children.map((child) => draw(child, [...path, child.name], context)),
    );
  }
  // A masked secret is known by its position, so it must not move.
  const growable = !field.schema.prefixItems && !context.secrets.some((each) => startsWith(each, path));
  const item = (child, index) => {
    const remove = () => field.children.splice(index, 1);
    return h(
      "div.item",
      draw(child, [...path, index], context),
      growable && button("Remove", { class: "link", "aria-label": `Remove #${index + 1}`, onclick: remove }),
    );
  };
  return [field.children?.map(item), growable && button("Add an item", { onclick: () => field.addItem() })];
}
