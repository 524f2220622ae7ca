// Work that the engine does for a step: timers, HTTP requests and reads of state and secrets. Each is refused outside a step.
import { host } from "./host.js";

/**
 * @typedef {object} Head
 * @property {number} status
 * @property {string} statusText
 * @property {string} url after redirects
 * @property {boolean} redirected
 * @property {string} headers a line for each name, in lower case, and one for its value
 */

/**
 * @typedef {object} Exchange
 * @property {Promise<Head>} head
 * @property {() => Promise<Uint8Array | null>} read the body's next piece, or null at its end; one call at a time
 * @property {() => Promise<Uint8Array>} readAll the rest of the body
 * @property {() => void} abort gives the request up; promises that are still open never settle
 */

/** @type {Map<number, { resolve: (value: any) => void, reject: (error: Error) => void }>} */
const waiting = new Map();

/** @param {number} id */
export const answerTo = (id) => new Promise((resolve, reject) => waiting.set(id, { resolve, reject }));

/**
 * Called by the engine when an operation has news.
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
 * @param {() => void} callback what it throws fails the step
 * @returns {number}
 */
export function startTimer(milliseconds, callback) {
  const id = host.startTimer(milliseconds);
  waiting.set(id, { resolve: callback, reject: callback });
  return id;
}

/** @param {number} id of a timer or a request; an unknown one is ignored */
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
  return { head: answerTo(id), ...downloadOf(id) };
}

/**
 * @param {number} id of a request
 * @returns {Omit<Exchange, "head">}
 */
export function downloadOf(id) {
  /** @param {boolean} all */
  const read = async (all) => {
    host.read(id, all);
    return answerTo(id);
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
