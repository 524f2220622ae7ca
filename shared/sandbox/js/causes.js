// An error's `cause` and `errors`, on their way to and from the record. It is loaded when an error has any.
import { fieldsOf, rebuild, text } from "./errors.js";
import { host } from "./host.js";

/** @typedef {{ cause?: Cause | null, errors: Cause[] }} Causes */

/**
 * @typedef {object} Cause
 * @property {string | null} [name] a value that is not an error has none, and its message is its JSON text
 * @property {string} message
 * @property {string | null} [stack]
 * @property {string | null} [properties]
 * @property {Causes} causes
 */

/** The record keeps 16. One of them may have to say that there were more. */
const COUNT_MAX = 15;
/** @type {Causes} */
const NONE = { errors: [] };

/** @param {Error} outermost */
export function causesOf(outermost) {
  let room = COUNT_MAX;
  /** @type {Set<unknown>} */
  const ancestors = new Set();

  /** @type {(value: unknown) => Cause | undefined} */
  function one(value) {
    if (ancestors.has(value) || room < 0) return undefined;
    if (room-- === 0) return { message: JSON.stringify("more causes were left out"), causes: NONE };
    return value instanceof Error ? { ...fieldsOf(value), causes: all(value) } : { message: json(value), causes: NONE };
  }

  /** @type {(error: any) => Causes} */
  function all(error) {
    ancestors.add(error);
    try {
      const { cause } = error;
      const errors = "suppressed" in error ? [error.error, error.suppressed] : error.errors;
      return {
        cause: cause === undefined ? undefined : one(cause),
        errors: Array.isArray(errors) ? errors.slice(0, COUNT_MAX + 1).flatMap((value) => one(value) ?? []) : [],
      };
    } catch {
      // A getter threw, which must not hide the error itself.
      return NONE;
    } finally {
      ancestors.delete(error);
    }
  }

  return all(outermost);
}

/**
 * What JSON would not show, such as a Response or a cycle, becomes the string that `console.log` prints.
 * @param {unknown} value
 */
function json(value) {
  const exact = text(() => host.load("json.js").encode(value, () => "a cause"));
  return exact ?? JSON.stringify(text(() => host.load("web/format.js").format([value])) ?? "it cannot be shown");
}

/** @type {(error: Error, causes: Causes) => Error} */
export function restoreCauses(error, { cause, errors }) {
  const hidden = { writable: true, configurable: true };
  if (cause) Object.defineProperty(error, "cause", { value: restore(cause), ...hidden });
  if (errors.length > 0) {
    Object.defineProperty(error, "errors", { value: errors.map(restore), ...hidden });
    if (error.name === "AggregateError") Object.setPrototypeOf(error, AggregateError.prototype);
  }
  return error;
}

/** @type {(cause: Cause) => unknown} */
function restore({ name, causes, ...rest }) {
  if (name) return restoreCauses(rebuild({ name, ...rest }), causes);
  try {
    return JSON.parse(rest.message);
  } catch {
    // It was shortened, or a mask has broken it.
    return rest.message;
  }
}
