// JSON whose numbers stay as they were written. A double would turn one account number into another.
import { UNSEEN } from "./dom.js";

export const isExact = "rawJSON" in JSON;

export function parse(source) {
  return JSON.parse(source, (_, value, context) =>
    typeof value === "number" && String(value) !== context.source ? JSON.rawJSON(context.source) : value,
  );
}

/** A number from `parse`, for arithmetic. */
export function number(value) {
  return Number(value?.rawJSON ?? value);
}

/** Indented, with unseen characters as escapes, which parse back to the same value. */
export function format(value) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value, null, 2).replace(UNSEEN, (found) => found.split("").map(escape).join(""));
}
