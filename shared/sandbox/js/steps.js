// The `step` object, and what the engine does with the calls that are made on it.
import { decodeError, encodeError } from "./errors.js";
import { host } from "./host.js";
import { encode } from "./json.js";
import { checkKeys, checkText, milliseconds } from "./options.js";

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
 * Of running tries. A controller is made only if the signal is asked for.
 * @type {Map<number, { controller?: { signal: object, abort(reason: unknown): void }, reason?: Error }>}
 */
const aborts = new Map();
const { parse } = JSON;

/**
 * @param {string} name
 * @param {() => number} register
 * @param {Call["body"]} [body]
 */
const call = (name, register, body) =>
  new Promise((resolve, reject) => {
    checkText(name, "a step's name");
    calls.set(register(), { name, resolve, reject, body });
  });

/**
 * @param {string} name
 * @param {unknown} body
 * @param {unknown} options
 */
function registerRun(name, body, options) {
  if (typeof body !== "function") throw new TypeError(`step "${name}" needs a function as its second argument`);
  if (options === undefined) return host.callRun(name, false);
  const known = ["retries", "backoff", "timeout", "idempotent"];
  const { retries, backoff, timeout, idempotent = false } = checkKeys(options, known, `step "${name}"`);
  if (retries !== undefined && !(Number.isInteger(retries) && Number(retries) >= 0)) {
    throw new TypeError(`retries must be a whole number from 0, not ${String(retries)}`);
  }
  if (typeof idempotent !== "boolean") throw new TypeError("idempotent must be true or false");
  return host.callRun(
    name,
    idempotent,
    retries === undefined ? undefined : Number(retries),
    backoff === undefined ? undefined : milliseconds(backoff, "backoff"),
    timeout === undefined ? undefined : milliseconds(timeout, "timeout"),
  );
}

/** @param {string | number | Date} time */
function instant(time) {
  const value = new Date(time).getTime();
  if (Number.isNaN(value) || time === null) throw new TypeError(`${String(time)} is not a time`);
  return value;
}

export const step = Object.freeze({
  /** @type {(name: string, body: Call["body"], options?: unknown) => Promise<unknown>} */
  run: (name, body, options) => call(name, () => registerRun(name, body, options), body),
  /** @type {(name: string, duration: unknown) => Promise<unknown>} */
  sleep: (name, duration) => call(name, () => host.callSleep(name, milliseconds(duration, "a sleep"), true)),
  /** @type {(name: string, time: string | number | Date) => Promise<unknown>} */
  sleepUntil: (name, time) => call(name, () => host.callSleep(name, instant(time), false)),
  /** @param {string} name */
  idempotencyKey: (name) => host.namedKey(checkText(name, "a key's name")),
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
 * @param {number} number of the call
 * @param {number} handle of the try
 * @param {number} attempt
 */
export async function execute(number, handle, attempt) {
  const { name, body } = /** @type {Required<Call>} */ (calls.get(number));
  /** @type {NonNullable<ReturnType<typeof aborts.get>>} */
  const aborting = {};
  aborts.set(handle, aborting);
  try {
    const result = body({
      attempt,
      get idempotencyKey() {
        return host.stepKey(number);
      },
      get signal() {
        const controller = (aborting.controller ??= new (host.load("web/abort.js").AbortController)());
        if (aborting.reason) controller.abort(aborting.reason);
        return controller.signal;
      },
    });
    const value = typeof result === "object" ? await result : result;
    host.returned(encode(value, () => `the output of step "${name}"`));
  } catch (error) {
    host.threw(encodeError(error, "STEP_FAILED"));
  }
  aborts.delete(handle);
}

/**
 * @param {number} handle of the try
 * @param {string} reason
 */
export function abort(handle, reason) {
  const aborting = aborts.get(handle);
  aborts.delete(handle);
  if (!aborting) return;
  aborting.reason = decodeError(reason);
  aborting.controller?.abort(aborting.reason);
}
