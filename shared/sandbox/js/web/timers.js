// Implements setTimeout, setInterval, clearTimeout and clearInterval.
import { cancel, startTimer } from "../operations.js";

/** @typedef {(...args: unknown[]) => unknown} Callback */

/**
 * Maps each timer's id to the operation that it currently waits for. The ids are separate because an interval starts a
 * new operation each round, and because `clearTimeout` must not cancel operations that are not timers.
 * @type {Map<number, number>}
 */
const operations = new Map();
let lastId = 0;

/**
 * @param {Callback} callback
 * @param {number} delay
 * @param {unknown[]} args
 * @param {boolean} repeat
 */
function schedule(callback, delay, args, repeat) {
  if (typeof callback !== "function") throw new TypeError("A timer's callback must be a function");
  // As in other runtimes, a delay that does not fit in 31 bits counts as no delay.
  const milliseconds = delay >= 1 && delay < 2 ** 31 ? Math.trunc(delay) : Number(repeat);
  const id = ++lastId;
  const arm = () => operations.set(id, startTimer(milliseconds, fire));
  const fire = () => {
    if (repeat) arm();
    else operations.delete(id);
    callback(...args);
  };
  arm();
  return id;
}

/** @type {(callback: Callback, delay?: number, ...args: unknown[]) => number} */
export const setTimeout = (callback, delay = 0, ...args) => schedule(callback, delay, args, false);

/** @type {(callback: Callback, delay?: number, ...args: unknown[]) => number} */
export const setInterval = (callback, delay = 0, ...args) => schedule(callback, delay, args, true);

/** @param {unknown} [id] */
export function clearTimeout(id) {
  const operation = operations.get(Number(id));
  if (operation === undefined) return;
  operations.delete(Number(id));
  cancel(operation);
}

export { clearTimeout as clearInterval };
