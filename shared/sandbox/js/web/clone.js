import { host } from "../host.js";
import { tagOf } from "./idl.js";

const ERRORS = [EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError];

/** @param {string} what */
const cloneError = (what) => new DOMException(`${what} cannot be cloned`, "DataCloneError");

/**
 * Defines a property. Unlike an assignment, this treats `__proto__` like any other name.
 * @param {object} target
 * @param {string} key
 * @param {unknown} value
 * @param {boolean} enumerable
 */
const define = (target, key, value, enumerable) =>
  Object.defineProperty(target, key, { value, enumerable, writable: true, configurable: true });

/**
 * Returns a copy without the nested values, which could refer back to the original.
 * @param {any} value
 * @param {Map<unknown, unknown>} copies
 * @returns {object}
 */
function emptyCopy(value, copies) {
  if (Array.isArray(value)) return new Array(value.length);
  if (value instanceof DOMException) return new DOMException(value.message, value.name);
  if (value instanceof Error) return new (ERRORS.find((type) => type.name === value.name) ?? Error)(value.message);
  const kind = tagOf(value);
  if (ArrayBuffer.isView(value)) {
    const length = "length" in value ? value.length : value.byteLength;
    return new (Reflect.get(globalThis, kind))(clone(value.buffer, copies), value.byteOffset, length);
  }
  switch (kind) {
    case "Object":
      return {};
    case "Map":
      return new Map();
    case "Set":
      return new Set();
    case "Date":
      return new Date(value.getTime());
    case "RegExp":
      return new RegExp(value.source, value.flags);
    case "ArrayBuffer":
      if (value.detached) throw cloneError("A detached ArrayBuffer");
      return value.slice(0);
    case "BigInt":
    case "Boolean":
    case "Number":
    case "String":
      return Object(value.valueOf());
    case "Blob":
      return value.slice(0, value.size, value.type);
    case "File":
      return new /** @type {typeof import("./blob.js")} */ (host.load("web/blob.js")).File([value], value.name, value);
    default:
      throw cloneError(`A ${kind}`);
  }
}

/**
 * @param {any} value
 * @param {Map<unknown, unknown>} copies the copies of the objects visited so far
 * @returns {unknown}
 */
function clone(value, copies) {
  if (typeof value === "symbol") throw cloneError("A Symbol");
  if (Object(value) !== value) return value;
  if (copies.has(value)) return copies.get(value);
  const copy = emptyCopy(value, copies);
  copies.set(value, copy);
  if (copy instanceof Map) for (const [key, item] of [...value]) copy.set(clone(key, copies), clone(item, copies));
  else if (copy instanceof Set) for (const item of [...value]) copy.add(clone(item, copies));
  else if (copy instanceof Error) {
    define(copy, "stack", value.stack, false);
    if (Object.hasOwn(value, "cause")) define(copy, "cause", clone(value.cause, copies), false);
  } else if (Array.isArray(copy) || tagOf(copy) === "Object") {
    for (const key of Object.keys(value)) define(copy, key, clone(value[key], copies), true);
  }
  return copy;
}

/**
 * @param {unknown} value
 * @param {{ transfer?: Iterable<ArrayBuffer> } | null} [options]
 */
export function structuredClone(value, options) {
  const transfer = [...(options?.transfer ?? [])];
  const isUntransferable = (/** @type {unknown} */ buffer) => !(buffer instanceof ArrayBuffer) || buffer.detached;
  if (new Set(transfer).size < transfer.length || transfer.some(isUntransferable)) {
    throw new DOMException("Only ArrayBuffers can be transferred, and each only once", "DataCloneError");
  }
  const copy = clone(value, new Map());
  for (const buffer of transfer) buffer.transfer(0);
  return copy;
}
