// Encodes values as JSON for storage, and rejects a value that JSON would silently damage.
import { InvalidValueError } from "./errors.js";
import { host } from "./host.js";

const { stringify } = JSON;
const { getPrototypeOf } = Object;
const { toString } = Object.prototype;
/** Listing the keys of a longer array would take more memory than the array does. */
const LISTED_LENGTH_MAX = 10_000;

/**
 * @param {unknown} value
 * @param {() => string} describe returns a name for the value, for the error message
 * @returns {string | undefined}
 */
export function encode(value, describe) {
  try {
    const flaw = findFlaw(value, undefined);
    if (!flaw) return stringify(value);
    throw new TypeError(`${flaw.what} at ${["$", ...flaw.path.reverse()].join("")}`);
  } catch (error) {
    let reason = error;
    if (error instanceof RangeError) reason = "too deep a nesting";
    else if (error instanceof Error) reason = error.message;
    throw new InvalidValueError(`${describe()} cannot be stored as JSON: ${reason}`);
  }
}

/**
 * Encodes options for the HTTP API. The API accepts durations only as text, so numbers get the unit "ms".
 * @param {Record<string, any>} options
 * @param {() => string} describe
 */
export function optionsJson(options, describe) {
  /** @type {(value: unknown) => unknown} */
  const within = (value) => (typeof value === "object" && value !== null ? withUnits(value) : value);
  /** @type {(fields: object) => object} */
  const withUnits = (fields) =>
    Object.fromEntries(
      Object.entries(fields).map(([key, value]) => {
        if (key === "retry" || key === "throttle") return [key, within(value)];
        if (key === "triggers" && Array.isArray(value)) return [key, value.map(within)];
        const needsUnit = typeof value === "number" && /^(delay|every|period)$|Timeout$|Interval$/.test(key);
        return [key, needsUnit ? `${Math.ceil(value)}ms` : value];
      }),
    );
  return /** @type {string} */ (encode(withUnits(options), describe));
}

/** @typedef {{ what: string, path: string[] }} Flaw A part that JSON would damage. Its path is innermost first. */

/**
 * @param {any} value
 * @param {Set<object> | undefined} ancestors
 * @returns {Flaw | undefined}
 */
function findFlaw(value, ancestors) {
  switch (typeof value) {
    case "string":
    case "boolean":
    case "undefined":
      return undefined;
    case "number":
      return Number.isFinite(value) ? undefined : { what: String(value), path: [] };
    case "object":
      return value === null ? undefined : findFlawInObject(value, ancestors ?? new Set());
    default:
      return { what: typeof value === "bigint" ? "a BigInt" : `a ${typeof value}`, path: [] };
  }
}

/**
 * @param {any} object
 * @param {Set<object>} ancestors
 * @returns {Flaw | undefined}
 */
function findFlawInObject(object, ancestors) {
  if (ancestors.has(object)) return { what: "a cycle", path: [] };
  if (typeof object.toJSON === "function") {
    if (object instanceof Date && Number.isNaN(object.getTime())) return { what: "an invalid Date", path: [] };
    const replacement = object.toJSON();
    if (typeof replacement !== "object" || replacement === null) return findFlaw(replacement, ancestors);
    return findFlawInContents(replacement, object, ancestors);
  }
  return findFlawInContents(object, object, ancestors);
}

/**
 * @param {any} contents
 * @param {object} original
 * @param {Set<object>} ancestors
 * @returns {Flaw | undefined}
 */
function findFlawInContents(contents, original, ancestors) {
  const isArray = Array.isArray(contents);
  const tag = isArray ? "Object" : toString.call(contents).slice(8, -1);
  if (tag !== "Object") return { what: `${/^[AEIO]/.test(tag) ? "an" : "a"} ${tag}`, path: [] };
  const keys = isArray ? undefined : Object.keys(contents);
  const loss = isPlain(contents, isArray) ? undefined : host.load("instances.js").findLoss(contents);
  if (loss && !host.beganOnFirstRelease()) return { what: loss.what, path: "key" in loss ? [pathTo(loss.key)] : [] };
  ancestors.add(original);
  const count = (keys ?? contents).length;
  for (let index = 0; index < count; index++) {
    const key = keys?.[index];
    const value = contents[key ?? index];
    const flaw = typeof value === "string" ? undefined : findFlaw(value, ancestors);
    if (flaw) {
      flaw.path.push(pathTo(key ?? index));
      return flaw;
    }
  }
  ancestors.delete(original);
  return undefined;
}

/** @type {(contents: any, isArray: boolean) => boolean} */
function isPlain(contents, isArray) {
  const prototype = getPrototypeOf(contents);
  if (!isArray) return prototype === Object.prototype || prototype === null;
  const { length } = contents;
  return prototype === Array.prototype && (length > LISTED_LENGTH_MAX || Object.keys(contents).length === length);
}

/** @param {string | number | symbol} key */
function pathTo(key) {
  if (typeof key !== "string") return `[${String(key)}]`;
  return /^[a-z_$][\w$]*$/i.test(key) ? `.${key}` : `[${stringify(key)}]`;
}
