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
        host.signalTaken(handle);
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
