// The expressions and code steps of a flow. The interpreter, in Rust, decides when they run.
import { encodeError } from "./errors.js";
import { host } from "./host.js";
import { encode } from "./json.js";
import { become } from "./owner.js";
import { state } from "./state.js";

/** @typedef {(string | number | undefined)[]} Given JSON text, or the identity of a kept value */

/** @type {((...values: unknown[]) => unknown)[]} */
let snippets = [];
/** @type {Map<number, unknown>} */
const kept = new Map();
const { parse } = JSON;

/** @param {Record<string, any>} exports of the entry module */
export function adoptFlow(exports) {
  snippets = exports.snippets;
}

/** @type {(identity: number, json: string, unused: number[]) => void} */
export function keep(identity, json, unused) {
  for (const other of unused) kept.delete(other);
  kept.set(identity, parse(json));
}

/**
 * Fields are copied when they are first read, so that a small part of a large value stays cheap.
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

/** @type {(number: number, given: Given, mutates: boolean) => unknown} */
function apply(number, given, mutates) {
  const values = given.map((one) => {
    if (typeof one === "number") return mutates ? copy(kept.get(one)) : kept.get(one);
    return one === undefined ? one : parse(one);
  });
  return snippets[number](state, ...values);
}

/** @type {() => unknown} */
let outcome;

/** @type {(number: number, given: Given, mutates: boolean) => void} */
export function evaluate(number, given, mutates) {
  try {
    const value = apply(number, given, mutates);
    outcome = () => value;
  } catch (error) {
    outcome = () => {
      throw error;
    };
  }
}

/** The JSON text of what the last expression gave, and why it gave nothing. */
export function evaluated() {
  try {
    return [encode(outcome(), () => "its value")];
  } catch (error) {
    return [undefined, parse(encodeError(error, "")).message];
  }
}

/** @type {(handle: number, number: number, given: Given, mutates: boolean) => Promise<void>} */
export async function executeCode(handle, number, given, mutates) {
  become(handle);
  try {
    host.returned(encode(await apply(number, given, mutates), () => "what the code returned"));
  } catch (error) {
    host.threw(encodeError(error, "STEP_FAILED"));
  }
}
