// Tracks the step calls that are in progress. The engine runs their attempts and delivers their results through here.
import { decodeError, encodeError } from "./errors.js";
import { host } from "./host.js";
import { encode } from "./json.js";
import { checkText } from "./options.js";

/**
 * A step call whose result the workflow has not received yet.
 * @typedef {object} Call
 * @property {string} name
 * @property {(value: unknown) => void} resolve
 * @property {(error: unknown) => void} reject
 * @property {(context: object) => unknown} [body]
 */

/**
 * The calls in progress, by call number.
 * @type {Map<number, Call>}
 */
const calls = new Map();
/**
 * The abort state of each attempt that was aborted or has read its `signal`, by the attempt's handle.
 * @type {Map<number, { controller?: { signal: object, abort(reason: unknown): void }, reason?: Error }>}
 */
const aborts = new Map();
const { parse } = JSON;

/**
 * Registers a step call with the engine, and returns a promise of its result. `register` returns the call's number.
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
 * Settles a call's promise with the step's JSON result or its encoded error.
 * @param {number} number the call's number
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
 * Returns the context that a step's function receives. The getters are own properties, so that a spread keeps them.
 * @type {(number: number, handle: number, attempt: number) => object}
 */
const contextOf = (number, handle, attempt) => ({
  attempt,
  get idempotencyKey() {
    return host.stepKey(number);
  },
  get signal() {
    host.signalTaken(handle);
    const abortState = abortStateOf(handle);
    const controller = (abortState.controller ??= new (host.load("web/abort.js").AbortController)());
    if (abortState.reason) controller.abort(abortState.reason);
    return controller.signal;
  },
});

/**
 * Returns an attempt's abort state, which is created on first use.
 * @param {number} handle
 */
function abortStateOf(handle) {
  const abortState = aborts.get(handle) ?? {};
  aborts.set(handle, abortState);
  return abortState;
}

/**
 * Runs one attempt of a step's function, and reports the outcome to the engine.
 * @param {number} number the call's number
 * @param {number} handle the attempt's handle
 * @param {number} attempt
 */
export function execute(number, handle, attempt) {
  const { name, body } = /** @type {Required<Call>} */ (calls.get(number));
  try {
    const result = body(contextOf(number, handle, attempt));
    if (typeof result === "object") reportWhenSettled(name, handle, result);
    else returned(name, handle, result);
  } catch (error) {
    threw(handle, error);
  }
}

/** @type {(name: string, handle: number, result: unknown) => Promise<void>} */
async function reportWhenSettled(name, handle, result) {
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
 * Aborts an attempt's signal. If the attempt has not read its signal yet, it gets a signal that is already aborted.
 * @param {number} handle the attempt's handle
 * @param {string} reason
 */
export function abort(handle, reason) {
  const abortState = abortStateOf(handle);
  abortState.reason ??= decodeError(reason);
  abortState.controller?.abort(abortState.reason);
}

/**
 * The undo functions, by the number of the call that each one undoes.
 * @type {Map<number, { name: string, undo: (...values: unknown[]) => unknown }>}
 */
export const undos = new Map();

/**
 * Registers an undo as a call, so that the engine can run it like any other step.
 * @param {number} number the number of the undo's own call
 * @param {number} undoneCall the number of the call to undo
 * @param {string} [json] the result of the call to undo
 */
export function undo(number, undoneCall, json) {
  const { name, undo } = /** @type {NonNullable<ReturnType<typeof undos.get>>} */ (undos.get(undoneCall));
  /** @param {object} context */
  const body = async (context) => {
    // The return value is dropped. Nothing uses it, and it is often a Response, which cannot be stored.
    await undo(json === undefined ? undefined : parse(json), context);
  };
  calls.set(number, { name, body, resolve() {}, reject() {} });
}
