// Validates the arguments that workflow code passes to the engine.
import { host } from "./host.js";

/**
 * @param {unknown} duration text such as "10m", or milliseconds
 * @param {string} what
 */
export function milliseconds(duration, what) {
  if (typeof duration === "string") return host.parseDuration(duration);
  if (typeof duration === "number" && duration >= 0 && duration < Infinity) return duration;
  throw new TypeError(`${what} must be a duration such as "500ms", "10m" or "3d", not ${String(duration)}`);
}

/**
 * Rejects unknown options, because an option that is silently ignored could be a limit that its author relies on.
 * @param {unknown} options
 * @param {string[]} known
 * @param {string} what
 * @returns {Record<string, unknown>}
 */
export function checkKeys(options, known, what) {
  const object = checkObject(options, `the options of ${what}`);
  const unknown = Object.entries(object).find(([key, value]) => value !== undefined && !known.includes(key));
  if (unknown) throw new TypeError(`${what} has no option "${unknown[0]}"; it takes ${known.join(", ")}`);
  return object;
}

/**
 * @param {unknown} value
 * @param {string} what
 */
export function checkObject(value, what) {
  if (typeof value !== "object" || value === null || Array.isArray(value)) throw new TypeError(`${what} must be an object`);
  return /** @type {Record<string, unknown>} */ (value);
}

/**
 * @param {unknown} value
 * @param {string} what
 */
export function checkFunction(value, what) {
  if (typeof value !== "function") throw new TypeError(`${what} must be a function`);
  return /** @type {(...values: unknown[]) => unknown} */ (value);
}

/**
 * @param {unknown} value
 * @param {string} what
 */
export function checkText(value, what) {
  if (typeof value !== "string") throw new TypeError(`${what} must be a string, not ${typeof value}`);
  return value;
}
