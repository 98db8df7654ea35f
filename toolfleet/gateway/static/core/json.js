// JSON whose numbers stay as they were written. A double would turn one account number into another.

/** A number that a double would not write back the same. It still works in arithmetic. */
export class Exact extends Number {
  constructor(source) {
    super(source);
    this.source = source;
  }

  toString() {
    return this.source;
  }
}

const TOKEN = /\s*([[\]{}",:]|true|false|null|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?)/y;

export function isNumber(value) {
  return typeof value === "number" || value instanceof Exact;
}

export function isObject(value) {
  return typeof value === "object" && value !== null && [undefined, Object].includes(maker(value));
}

function maker(value) {
  return Object.getPrototypeOf(value)?.constructor;
}

/** Like `JSON.parse`. Objects have no prototype, so a key such as `constructor` is only a key. */
export function parse(source) {
  JSON.parse(source); // It throws on bad syntax, so what follows need not check.
  let position = 0;
  const next = () => {
    TOKEN.lastIndex = position;
    const token = TOKEN.exec(source)[1];
    position = TOKEN.lastIndex;
    return token === "," || token === ":" ? next() : token;
  };
  const readString = () => {
    const start = position - 1;
    while (source[position] !== '"') position += source[position] === "\\" ? 2 : 1;
    position += 1;
    return JSON.parse(source.slice(start, position));
  };
  const read = (token) => {
    if (token === '"') return readString();
    if (token === "[") {
      const items = [];
      for (let item = next(); item !== "]"; item = next()) items.push(read(item));
      return items;
    }
    if (token === "{") {
      const members = Object.create(null);
      while (next() !== "}") members[readString()] = read(next());
      return members;
    }
    const value = JSON.parse(token);
    return String(value) === token ? value : new Exact(token);
  };
  return read(next());
}

/** Like `JSON.stringify`, on one line. */
export function stringify(value) {
  if (value instanceof Exact) return value.source;
  if (Array.isArray(value)) return `[${value.map(stringify).join(", ")}]`;
  if (!isObject(value)) return JSON.stringify(value);
  const members = Object.entries(value).filter(([, member]) => member !== undefined);
  return `{${members.map(([name, member]) => `${JSON.stringify(name)}: ${stringify(member)}`).join(", ")}}`;
}

/** Whether two values mean the same: 400 is 400.0, and the order of keys does not count. */
export function same(one, other) {
  if (isNumber(one) && isNumber(other)) return withoutZeros(one) === withoutZeros(other);
  const alike = (Array.isArray(one) && Array.isArray(other)) || (isObject(one) && isObject(other));
  if (!alike) return one === other;
  const keys = Object.keys(one);
  return keys.length === Object.keys(other).length && keys.every((key) => same(one[key], other[key]));
}

function withoutZeros(number) {
  return String(number).replace(/\.0+$|(\.\d*[1-9])0+$/, "$1");
}
