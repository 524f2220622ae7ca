// The calls of steps that are under way, and what the engine does with them.
import { decodeError, encodeError } from "./errors.js";
import { host } from "./host.js";
import { encode } from "./json.js";
import { checkText } from "./options.js";

/**
 * @typedef {object} Call
 * @property {string} name
 * @property {(value: unknown) => void} resolve
 * @property {(error: unknown) => void} reject
 * @property {(context: object) => unknown} [body]
 */

/** @type {Map<number, Call>} */
const calls = new Map();
/**
 * Of tries that were aborted, or have asked for their signal.
 * @type {Map<number, { controller?: { signal: object, abort(reason: unknown): void }, reason?: Error }>}
 */
const aborts = new Map();
const { parse } = JSON;

/**
 * @param {string} name
 * @param {() => number} register
 * @param {Call["body"]} [body]
 */
export const call = (name, register, body) =>
  new Promise((resolve, reject) => {
    checkText(name, "a step's name");
    calls.set(register(), { name, resolve, reject, body });
  });

/**
 * @param {number} number of the call
 * @param {string} [json]
 * @param {string} [error]
 */
export function deliver(number, json, error) {
  const { resolve, reject } = /** @type {Call} */ (calls.get(number));
  calls.delete(number);
  if (error !== undefined) return reject(decodeError(error));
  try {
    resolve(json === undefined ? undefined : parse(json));
  } catch (error) {
    reject(error);
  }
}

/**
 * What a step's function is given. The getters are its own, so that a spread keeps them.
 * @type {(number: number, handle: number, attempt: number) => object}
 */
const contextOf = (number, handle, attempt) => ({
  attempt,
  get idempotencyKey() {
    return host.stepKey(number);
  },
  get signal() {
    host.signalTaken(handle);
    const aborting = abortingOf(handle);
    const controller = (aborting.controller ??= new (host.load("web/abort.js").AbortController)());
    if (aborting.reason) controller.abort(aborting.reason);
    return controller.signal;
  },
});

/** @param {number} handle */
function abortingOf(handle) {
  const aborting = aborts.get(handle) ?? {};
  aborts.set(handle, aborting);
  return aborting;
}

/**
 * @param {number} number of the call
 * @param {number} handle of the try
 * @param {number} attempt
 */
export function execute(number, handle, attempt) {
  const { name, body } = /** @type {Required<Call>} */ (calls.get(number));
  try {
    const result = body(contextOf(number, handle, attempt));
    if (typeof result === "object") conclude(name, handle, result);
    else returned(name, handle, result);
  } catch (error) {
    threw(handle, error);
  }
}

/** @type {(name: string, handle: number, result: unknown) => Promise<void>} */
async function conclude(name, handle, result) {
  try {
    returned(name, handle, await result);
  } catch (error) {
    threw(handle, error);
  }
}

/** @type {(name: string, handle: number, value: unknown) => void} */
function returned(name, handle, value) {
  host.returned(encode(value, () => `the output of step "${name}"`));
  aborts.delete(handle);
}

/** @type {(handle: number, error: unknown) => void} */
function threw(handle, error) {
  host.threw(encodeError(error, "STEP_FAILED"));
  aborts.delete(handle);
}

/**
 * @param {number} handle of the try
 * @param {string} reason
 */
export function abort(handle, reason) {
  const aborting = abortingOf(handle);
  aborting.reason ??= decodeError(reason);
  aborting.controller?.abort(aborting.reason);
}

/** @type {Map<number, { name: string, undo: (...values: unknown[]) => unknown }>} */
export const undos = new Map();

/**
 * @param {number} number of the undo's own call
 * @param {number} of the call that it undoes
 * @param {string} [json] its result
 */
export function undo(number, of, json) {
  const { name, undo } = /** @type {NonNullable<ReturnType<typeof undos.get>>} */ (undos.get(of));
  /** @param {object} context */
  const body = async (context) => {
    // Nothing uses what it returns, which is often a Response.
    await undo(json === undefined ? undefined : parse(json), context);
  };
  calls.set(number, { name, body, resolve() {}, reject() {} });
}
