// Turns the arguments of a console call into one text.
import { isObject } from "./idl.js";
import { Inspector } from "./inspect.js";

/** The approximate number of characters that one call may print. */
const ROOM = 16384;

/**
 * @param {Inspector} inspector
 * @param {unknown} value
 */
function json(inspector, value) {
  let room = inspector.room;
  /** @type {(key: string, item: unknown) => unknown} */
  const count = (key, item) => {
    room -= 1 + (typeof item === "string" ? item.length : 0);
    if (room < 0) throw new RangeError("too large");
    return item;
  };
  try {
    return inspector.take(`${JSON.stringify(value, count)}`);
  } catch {
    return inspector.describe(value);
  }
}

/**
 * @param {Inspector} inspector
 * @param {string} letter what follows the "%"
 * @param {unknown} value
 */
function substitute(inspector, letter, value) {
  switch (letter) {
    case "s":
      return typeof value === "string" ? inspector.take(value) : inspector.describe(value);
    case "d":
    case "i":
    case "f": {
      if (typeof value === "bigint") return inspector.describe(value);
      if (isObject(value) || typeof value === "symbol") return "NaN";
      const parse = letter === "d" ? Number : letter === "i" ? parseInt : parseFloat;
      return inspector.describe(parse(/** @type {string} */ (value)));
    }
    case "j":
      return json(inspector, value);
    case "c":
      return "";
    default:
      return inspector.describe(value);
  }
}

/** @param {unknown[]} args */
export function format(args) {
  const inspector = new Inspector(ROOM);
  const parts = [];
  let next = 0;
  if (typeof args[0] === "string" && args.length > 1) {
    next = 1;
    const filled = inspector.take(args[0]).replace(/%([sdifjoOc%])/g, (match, letter) => {
      if (letter === "%") return "%";
      return next < args.length ? substitute(inspector, letter, args[next++]) : match;
    });
    parts.push(filled);
  }
  while (next < args.length && inspector.room > 0) parts.push(substitute(inspector, "s", args[next++]));
  if (next < args.length) parts.push(`... ${args.length - next} more`);
  return parts.join(" ");
}
