// Evaluates the expressions and code steps of a flow. The interpreter, which is in Rust, decides when they run.
import { encodeError } from "./errors.js";
import { host } from "./host.js";
import { encode } from "./json.js";
import { setOwner } from "./owner.js";
import { state } from "./state.js";

/** @typedef {(string | number | undefined)[]} Arguments Each argument is JSON text, or the id of a cached value. */

/** @type {((...values: unknown[]) => unknown)[]} */
let snippets = [];
/**
 * The values that are already parsed, by id.
 * @type {Map<number, unknown>}
 */
const cache = new Map();
const { parse } = JSON;

/** @param {Record<string, any>} exports of the entry module */
export function adoptFlow(exports) {
  snippets = exports.snippets;
}

/**
 * Caches a parsed value under an id, and drops the cached values that are no longer used.
 * @type {(id: number, json: string, unused: number[]) => void}
 */
export function keep(id, json, unused) {
  for (const other of unused) cache.delete(other);
  cache.set(id, parse(json));
}

/**
 * Copies a value. Each field is copied on its first read, so that using a small part of a large value stays cheap.
 * @param {any} value
 * @returns {unknown}
 */
function copy(value) {
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return parse(JSON.stringify(value));
  const own = {};
  /** @type {(key: string, value: unknown) => unknown} */
  const settle = (key, value) => {
    Object.defineProperty(own, key, { value, writable: true, enumerable: true, configurable: true });
    return value;
  };
  for (const key of Object.keys(value)) {
    const get = () => settle(key, copy(value[key]));
    Object.defineProperty(own, key, { get, set: settle.bind(null, key), enumerable: true, configurable: true });
  }
  return own;
}

/**
 * Calls a snippet. If the snippet may mutate its arguments, it gets copies of the cached values.
 * @type {(number: number, args: Arguments, mutates: boolean) => unknown}
 */
function apply(number, args, mutates) {
  const values = args.map((argument) => {
    if (typeof argument === "number") return mutates ? copy(cache.get(argument)) : cache.get(argument);
    return argument === undefined ? argument : parse(argument);
  });
  return snippets[number](state, ...values);
}

/**
 * Returns the last expression's value, or throws its error.
 * @type {() => unknown}
 */
let outcome;

/** @type {(number: number, args: Arguments, mutates: boolean) => void} */
export function evaluate(number, args, mutates) {
  try {
    const value = apply(number, args, mutates);
    outcome = () => value;
  } catch (error) {
    outcome = () => {
      throw error;
    };
  }
}

/** Returns the JSON text of the last expression's value, or else undefined and an error message. */
export function evaluated() {
  try {
    return [encode(outcome(), () => "its value")];
  } catch (error) {
    return [undefined, parse(encodeError(error, "")).message];
  }
}

/** @type {(handle: number, number: number, args: Arguments, mutates: boolean) => Promise<void>} */
export async function executeCode(handle, number, args, mutates) {
  setOwner(handle);
  try {
    host.returned(encode(await apply(number, args, mutates), () => "what the code returned"));
  } catch (error) {
    host.threw(encodeError(error, "STEP_FAILED"));
  }
}
