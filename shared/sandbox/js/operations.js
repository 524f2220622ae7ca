// Starts I/O operations for a step: timers, HTTP requests, and reads of state and secrets. The engine rejects these
// operations outside a step.
import { host } from "./host.js";

/**
 * @typedef {object} Head
 * @property {number} status
 * @property {string} statusText
 * @property {string} url The URL after redirects.
 * @property {boolean} redirected
 * @property {string} headers Two lines for each header: its name in lower case, and then its value.
 */

/**
 * An HTTP request in progress.
 * @typedef {object} Exchange
 * @property {Promise<Head>} head
 * @property {() => Promise<Uint8Array | null>} read Returns the body's next chunk, or null at the end. Calls must not
 *   overlap.
 * @property {() => Promise<Uint8Array>} readAll Returns the rest of the body.
 * @property {() => void} abort Abandons the request. Pending promises never settle.
 */

/** @type {Map<number, { resolve: (value: any) => void, reject: (error: Error) => void }>} */
const waiting = new Map();

/**
 * Returns a promise of an operation's next result.
 * @param {number} id
 */
export const resultOf = (id) => new Promise((resolve, reject) => waiting.set(id, { resolve, reject }));

/**
 * Settles an operation's promise. The engine calls this when the operation has a result.
 * @param {number} id
 * @param {unknown} value
 * @param {string} [failure]
 */
export function answer(id, value, failure) {
  const waiter = waiting.get(id);
  waiting.delete(id);
  if (failure === undefined) waiter?.resolve(value);
  else waiter?.reject(new TypeError(failure));
}

/**
 * @param {number} milliseconds
 * @param {() => void} callback An error that the callback throws fails the step.
 * @returns {number}
 */
export function startTimer(milliseconds, callback) {
  const id = host.startTimer(milliseconds);
  waiting.set(id, { resolve: callback, reject: callback });
  return id;
}

/** @param {number} id The id of a timer or a request. An unknown id is ignored. */
export function cancel(id) {
  if (waiting.delete(id)) host.cancel(id);
}

/**
 * @param {object} request
 * @param {string} request.method
 * @param {string} request.url
 * @param {[string, string][]} request.headers
 * @param {Uint8Array} [request.body]
 * @param {"follow" | "manual" | "error"} request.redirect
 * @returns {Exchange}
 */
export function send({ method, url, headers, body, redirect }) {
  const id = host.request(method, url, headers, body, redirect);
  return { head: resultOf(id), ...downloadOf(id) };
}

/**
 * @param {number} id a request's id
 * @returns {Omit<Exchange, "head">}
 */
export function downloadOf(id) {
  /** @param {boolean} all */
  const read = async (all) => {
    host.read(id, all);
    return resultOf(id);
  };
  return {
    read: () => read(false),
    readAll: async () => (await read(true)) ?? new Uint8Array(),
    abort() {
      waiting.delete(id);
      host.cancel(id);
    },
  };
}
