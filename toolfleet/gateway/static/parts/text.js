// Shows a stranger's text so that it can't deceive.
import { h } from "../core/dom.js";

const PICTURE = String.raw`\p{Extended_Pictographic}[\uFE0E\uFE0F]?\p{Emoji_Modifier}?`;
const JOINING_SCRIPTS = ["Arab", "Deva", "Beng", "Guru", "Gujr", "Taml", "Telu", "Knda", "Mlym", "Sinh"];
const JOINING = `[${JOINING_SCRIPTS.map((script) => String.raw`\p{scx=${script}}`).join("")}]`;
const flag = (region) =>
  [...region].map((letter) => String.fromCodePoint(0xe0000 + letter.charCodeAt(0))).join("");

// Ordinary writing that has such characters in it.
const HARMLESS = [
  String.raw`\r\n`,
  String.raw`[\n\t \u00A0\u2002-\u2009\u202F\u3000]`,
  String.raw`\u{1F3F4}(?:${["gbeng", "gbsct", "gbwls"].map(flag).join("|")})\u{E007F}`,
  String.raw`${PICTURE}(?:\u200D${PICTURE})*`,
  String.raw`[0-9#*]\uFE0F\u20E3`,
  String.raw`(?=[\p{L}\p{M}])${JOINING}[\u200C\u200D]`,
];
// Characters that draw nothing, or change the direction of their neighbours.
const UNSEEN = String.raw`[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}]`;
const SCAN = new RegExp(`${HARMLESS.join("|")}|(${UNSEEN})`, "gu");
const PLAIN_ASCII = /^[ -~\n\t]*$/;

/** The text, with each character that could deceive spelled out, and kept from reordering its surroundings. */
export function text(value) {
  const source = String(value);
  const parts = [];
  let shown = 0;
  for (const found of PLAIN_ASCII.test(source) ? [] : source.matchAll(SCAN)) {
    if (!found[1]) continue;
    const code = found[1].codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
    parts.push(source.slice(shown, found.index), h("span.unseen", `U+${code}`));
    shown = found.index + found[1].length;
  }
  return h("bdi", { dir: "ltr" }, parts, source.slice(shown));
}

export function hasUnseen(source) {
  return [...source.matchAll(SCAN)].some((found) => found[1]);
}

/** The first `most` UTF-16 units, or one less where that would split a character. */
export function start(source, most) {
  return source.length > most ? source.slice(0, most).replace(/[\uD800-\uDBFF\r]$/, "") : source;
}

/** "1 call", "1,200 calls". */
export function counted(count, noun, plural = `${noun}s`) {
  return `${count.toLocaleString()} ${Number(count) === 1 ? noun : plural}`;
}
