// Describes any value in a readable way, in bounded time and space.
import { mask } from "../mask.js";
import { isObject, tagOf } from "./idl.js";

const MAX_DEPTH = 4;
const MAX_ITEMS = 100;
const LINE_WIDTH = 80;

/**
 * The getters worth showing, by tag, of the classes that have no properties of their own.
 * @type {Map<string, string[]>}
 */
const GETTERS = new Map([
  ["AbortController", ["signal"]],
  ["AbortSignal", ["aborted"]],
  ["ArrayBuffer", ["byteLength"]],
  ["Blob", ["size", "type"]],
  ["CryptoKey", ["algorithm", "usages"]],
  ["DataView", ["byteLength", "byteOffset"]],
  ["Event", ["type"]],
  ["File", ["name", "size", "type"]],
  ["ReadableStream", ["locked"]],
  ["Request", ["method", "url"]],
  ["Response", ["status", "statusText", "url", "headers"]],
  ["URL", ["href"]],
]);
const PAIR_LISTS = ["FormData", "Headers", "URLSearchParams"];

/**
 * @param {string} text
 * @param {number} limit
 */
function shorten(text, limit) {
  return text.length <= limit ? text : `${text.slice(0, limit)}... ${text.length - limit} more characters`;
}

/** @param {string} text */
function quote(text) {
  const json = JSON.stringify(text);
  return text.includes("'") ? json : `'${json.slice(1, -1).replaceAll('\\"', '"')}'`;
}

/** @param {unknown} value */
function describePrimitive(value) {
  if (typeof value === "bigint") return `${value}n`;
  return Object.is(value, -0) ? "-0" : String(value);
}

/**
 * @param {string} open
 * @param {string[]} items
 * @param {string} close
 */
function layOut(open, items, close) {
  if (items.length === 0) return open + close;
  const line = `${open} ${items.join(", ")} ${close}`;
  // A long list of short items is still best on one line.
  const flat = line.length <= LINE_WIDTH || (close === "]" && line.length <= items.length * 16);
  if (flat && !line.includes("\n")) return line;
  return `${open}\n  ${items.join(",\n").replaceAll("\n", "\n  ")}\n${close}`;
}

export class Inspector {
  /** @type {object[]} the objects that are being described, outermost first */
  #path = [];

  /** @param {number} room the approximate number of characters that all descriptions may use in total */
  constructor(room) {
    this.room = room;
  }

  /**
   * Counts text against the room that is left, and cuts it to fit.
   * @param {string} text
   */
  take(text) {
    // Short texts are not truncated, since the note about the truncation would be longer.
    const shortened = shorten(mask(text), Math.max(this.room, LINE_WIDTH));
    this.room -= shortened.length + 1;
    return shortened;
  }

  /**
   * @param {unknown} value
   * @returns {string}
   */
  describe(value) {
    if (typeof value === "string") return quote(this.take(value));
    if (!isObject(value)) return this.take(describePrimitive(value));
    if (this.#path.includes(value)) return this.take("[Circular]");
    this.#path.push(value);
    try {
      return this.#object(value);
    } catch {
      // A proxy or a getter threw. That is no reason for logging to fail.
      return this.take("[Unreadable]");
    } finally {
      this.#path.pop();
    }
  }

  /** @param {any} value */
  #object(value) {
    const kind = tagOf(value);
    const name = Object.getPrototypeOf(value)?.constructor?.name || kind;
    const summary = this.#summary(value, kind);
    if (summary !== undefined) return this.take(summary);
    if (this.#path.length > MAX_DEPTH + 1) return this.take(`[${name}]`);
    if (value instanceof Error) return this.#error(value);

    this.room -= name.length;
    if (Array.isArray(value) || (ArrayBuffer.isView(value) && kind !== "DataView")) {
      const list = /** @type {unknown[]} */ (value);
      const items = this.#items(list, (item) => this.describe(item), list.length);
      return layOut(name === "Array" ? "[" : `${name}(${list.length}) [`, items, "]");
    }
    if (value instanceof Set) {
      return layOut(`${name}(${value.size}) {`, this.#items(value, (item) => this.describe(item), value.size), "}");
    }
    if (value instanceof Map || PAIR_LISTS.includes(kind)) {
      const items = this.#items(value, ([key, item]) => `${this.describe(key)} => ${this.describe(item)}`, value.size);
      return layOut(value instanceof Map ? `${name}(${value.size}) {` : `${name} {`, items, "}");
    }
    const getters = GETTERS.get(kind)?.map((key) => `${key}: ${this.describe(value[key])}`);
    return layOut(name === "Object" ? "{" : `${name} {`, getters ?? this.#properties(value, Object.keys(value)), "}");
  }

  /**
   * Returns the whole description of an object whose properties are not worth showing, or undefined for other objects.
   * @param {any} value
   * @param {string} kind
   */
  #summary(value, kind) {
    if (typeof value === "function") return value.name ? `[${kind}: ${value.name}]` : `[${kind} (anonymous)]`;
    switch (kind) {
      case "Date":
        return value.toJSON() ?? "Invalid Date";
      case "RegExp":
        return `${value}`;
      case "BigInt":
      case "Boolean":
      case "Number":
      case "String":
      case "Symbol":
        return `[${kind}: ${this.describe(value.valueOf())}]`;
      default:
        return undefined;
    }
  }

  /** @param {Error} error */
  #error(error) {
    // In QuickJS, `stack` holds only the frames.
    const text = this.take(`${Error.prototype.toString.call(error)}\n${error.stack ?? ""}`.trimEnd());
    const keys = new Set([...Object.keys(error), ...["cause", "errors"].filter((key) => Object.hasOwn(error, key))]);
    for (const shown of ["name", "message", "stack"]) keys.delete(shown);
    return keys.size === 0 ? text : `${text} ${layOut("{", this.#properties(error, [...keys]), "}")}`;
  }

  /**
   * @param {object} object
   * @param {string[]} keys
   */
  #properties(object, keys) {
    /** @param {string} key */
    const describe = (key) => {
      const { get, value } = Object.getOwnPropertyDescriptor(object, key) ?? {};
      const label = this.take(key);
      return `${/^[A-Za-z_$][\w$]*$/.test(label) ? label : quote(label)}: ${get ? "[Getter]" : this.describe(value)}`;
    };
    return this.#items(keys, describe, keys.length);
  }

  /**
   * @param {Iterable<any>} items
   * @param {(item: any) => string} describe
   * @param {number | undefined} count
   */
  #items(items, describe, count) {
    const shown = [];
    for (const item of items) {
      if (shown.length === MAX_ITEMS || this.room <= 0) {
        shown.push(count === undefined ? "..." : `... ${count - shown.length} more`);
        break;
      }
      shown.push(describe(item));
    }
    return shown;
  }
}
