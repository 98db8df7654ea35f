import { link } from "../core/address.js";
import { h } from "../core/dom.js";
import { may } from "../core/viewer.js";

/** A link to the calls behind a figure, for a token that may search them. */
export function toCalls(filters, ...content) {
  const id = `calls-${Object.values(filters).join("-")}`;
  return may("operate") ? h("a", { id, href: link("calls", "", filters) }, content) : content;
}
