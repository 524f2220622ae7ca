// Helpers that the Web APIs share: string tags, argument conversions, and iteration over pairs.

/** This key is passed to the constructors that only built-in modules may call. */
export const INTERNAL = Symbol();

/** @param {unknown} key */
export function requireInternal(key) {
  if (key !== INTERNAL) throw new TypeError("Illegal constructor");
}

/**
 * Sets each class's `Symbol.toStringTag` to its name.
 * @param {...{ name: string, prototype: object }} classes
 */
export function tag(...classes) {
  for (const { name, prototype } of classes) {
    Object.defineProperty(prototype, Symbol.toStringTag, { value: name, configurable: true });
  }
}

/**
 * Returns an object's string tag, which identifies its class without loading the class's module.
 * @param {unknown} value
 */
export const tagOf = (value) => Object.prototype.toString.call(value).slice(8, -1);

/**
 * @param {unknown} value
 * @returns {value is Record<PropertyKey, any>}
 */
export const isObject = (value) => (typeof value === "object" && value !== null) || typeof value === "function";

/** @param {unknown} value */
export const wellFormed = (value) => `${value}`.toWellFormed();

/** @param {string} text */
export const withoutBom = (text) => (text.charCodeAt(0) === 0xfeff ? text.slice(1) : text);

/**
 * Returns a view, not a copy, of a buffer's bytes. Returns undefined for any other value.
 * @param {unknown} value
 * @returns {Uint8Array | undefined}
 */
export function viewOf(value) {
  if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  return value instanceof ArrayBuffer ? new Uint8Array(value) : undefined;
}

/**
 * Reads a list of `[name, value]` pairs, or an object's properties.
 * @param {unknown} init
 * @returns {unknown[][]}
 */
export function pairsOf(init) {
  if (!isObject(init)) throw new TypeError("Expected an object or a list of [name, value] pairs");
  if (init[Symbol.iterator] === undefined) return Object.entries(init);
  return Array.from(/** @type {Iterable<any>} */ (init), (item) => {
    const pair = isObject(item) ? [.../** @type {Iterable<unknown>} */ (item)] : [];
    if (pair.length !== 2) throw new TypeError("Each entry must be a [name, value] pair");
    return pair;
  });
}

/** @type {(a: [string, unknown], b: [string, unknown]) => number} */
export const byName = (a, b) => (a[0] < b[0] ? -1 : Number(a[0] > b[0]));

/**
 * Derives the other ways to iterate from a subclass's `entries()`.
 * @template Value
 */
export class Pairs {
  /** @this {{ entries(): IterableIterator<[string, Value]> }} */
  [Symbol.iterator]() {
    return this.entries();
  }

  /** @this {Iterable<[string, Value]>} */
  *keys() {
    for (const [name] of this) yield name;
  }

  /** @this {Iterable<[string, Value]>} */
  *values() {
    for (const [, value] of this) yield value;
  }

  /**
   * @this {Iterable<[string, Value]>}
   * @param {(value: Value, name: string, parent: unknown) => void} callback
   * @param {unknown} [thisArg]
   */
  forEach(callback, thisArg) {
    for (const [name, value] of this) callback.call(thisArg, value, name, this);
  }
}
