// Encodes an error's `cause` and `errors` for the history, and restores them. This module is loaded only when an error
// has causes.
import { fieldsOf, rebuild, tryText } from "./errors.js";
import { host } from "./host.js";

/** @typedef {{ cause?: Cause | null, errors: Cause[] }} Causes */

/**
 * @typedef {object} Cause
 * @property {string | null} [name] Absent for a value that is not an error, whose message is then its JSON text.
 * @property {string} message
 * @property {string | null} [stack]
 * @property {string | null} [properties]
 * @property {Causes} causes
 */

/** The history stores 16 causes. The last may be needed for a note that more causes were left out. */
const COUNT_MAX = 15;
/** @type {Causes} */
const NONE = { errors: [] };

/**
 * Returns the tree of an error's causes, without cycles and cut off after `COUNT_MAX` causes.
 * @param {Error} outermost
 */
export function causesOf(outermost) {
  let remaining = COUNT_MAX;
  /** @type {Set<unknown>} */
  const ancestors = new Set();

  /** @type {(value: unknown) => Cause | undefined} */
  function encodeCause(value) {
    if (ancestors.has(value) || remaining < 0) return undefined;
    if (remaining-- === 0) return { message: JSON.stringify("more causes were left out"), causes: NONE };
    if (value instanceof Error) return { ...fieldsOf(value), causes: encodeCauses(value) };
    return { message: json(value), causes: NONE };
  }

  /** @type {(error: any) => Causes} */
  function encodeCauses(error) {
    ancestors.add(error);
    try {
      const { cause } = error;
      const errors = "suppressed" in error ? [error.error, error.suppressed] : error.errors;
      return {
        cause: cause === undefined ? undefined : encodeCause(cause),
        errors: Array.isArray(errors) ? errors.slice(0, COUNT_MAX + 1).flatMap((item) => encodeCause(item) ?? []) : [],
      };
    } catch {
      // A getter threw, which must not hide the error itself.
      return NONE;
    } finally {
      ancestors.delete(error);
    }
  }

  return encodeCauses(outermost);
}

/**
 * Returns a value's JSON text. A value that JSON cannot represent, such as a Response or a cycle, becomes the string
 * that `console.log` would print.
 * @param {unknown} value
 */
function json(value) {
  const exact = tryText(() => host.load("json.js").encode(value, () => "a cause"));
  return exact ?? JSON.stringify(tryText(() => host.load("web/format.js").format([value])) ?? "it cannot be shown");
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
    // The JSON text was truncated, or masking a secret made it invalid.
    return rest.message;
  }
}
