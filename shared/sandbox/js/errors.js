// Defines the error classes, encodes errors for the history, and restores them.
import { host } from "./host.js";
import { mask } from "./mask.js";
import { milliseconds } from "./options.js";

export class FatalError extends Error {}
export class NonRetryableError extends Error {}
export class OutcomeUnknown extends Error {}
export class InvalidValueError extends Error {}
export class CancelledError extends Error {}
export class ChildFailedError extends Error {}
export class RefusedError extends Error {}

export class RetryAfterError extends Error {
  /**
   * @param {string} message
   * @param {string | number | Date | null} retryAfter a duration, a date, a Retry-After header, or null for the
   *   usual backoff
   * @param {ErrorOptions} [options]
   */
  constructor(message, retryAfter, options) {
    super(message, options);
    this.retryAt = retryAfter === null ? undefined : timeOf(retryAfter);
  }
}

/**
 * Returns the time of the next attempt, in milliseconds since 1970.
 * @param {string | number | Date} when
 */
function timeOf(when) {
  if (when instanceof Date) return +when;
  if (typeof when === "string" && when.endsWith(" GMT") && Date.parse(when)) return Date.parse(when);
  const isSeconds = typeof when === "string" && /^\d+$/.test(when);
  return Date.now() + (isSeconds ? +when * 1000 : milliseconds(when, "retryAfter"));
}

const stepwellClasses = {
  CancelledError,
  ChildFailedError,
  FatalError,
  InvalidValueError,
  NonRetryableError,
  OutcomeUnknown,
  RefusedError,
  RetryAfterError,
};
for (const [name, { prototype }] of Object.entries(stepwellClasses)) {
  Object.defineProperty(prototype, "name", { value: name, writable: true, configurable: true });
}
/** @type {Record<string, { prototype: Error }>} */
const classes = { ...stepwellClasses, TypeError, RangeError, SyntaxError, ReferenceError, URIError, EvalError };

/**
 * An error in the form that the history stores.
 * @typedef {object} Failure
 * @property {string} code
 * @property {string} name
 * @property {string} message
 * @property {string | null} [stack]
 * @property {string | null} [properties] a JSON object
 * @property {import("./causes.js").Causes | null} [causes]
 */

/**
 * The errors that the engine has delivered, so that a step's error keeps its code and stack trace when the workflow
 * does not catch it.
 * @type {WeakMap<object, Failure>}
 */
const delivered = new WeakMap();

/** @param {any} thrown */
export const isStepError = (thrown) => delivered.has(thrown);

/** @param {string} json a `Failure` as JSON text */
export function decodeError(json) {
  /** @type {Failure} */
  const failure = JSON.parse(json);
  const error = rebuild({ ...failure, stack: failure.stack?.replace(/^[^]*?\n(?= {4}at )/, "") });
  if (failure.causes) host.load("causes.js").restoreCauses(error, failure.causes);
  delivered.set(error, failure);
  return error;
}

/** @param {Omit<Failure, "code">} recorded a failure whose stack has only frames, without the "Name: message" line */
export function rebuild({ name, message, stack, properties }) {
  const error = new Error(message);
  if (Object.hasOwn(classes, name)) Object.setPrototypeOf(error, classes[name].prototype);
  Object.assign(error, JSON.parse(properties ?? "{}"));
  const hidden = { writable: true, configurable: true };
  return Object.defineProperties(error, { name: { value: name, ...hidden }, stack: { value: stack ?? "", ...hidden } });
}

/**
 * The error classes that affect retries, each with its error code and retry behaviour.
 * @type {[Function, string | undefined, string][]}
 */
const RETRY_RULES = [
  [FatalError, "FATAL_ERROR", "fatal"],
  [OutcomeUnknown, "OUTCOME_UNKNOWN", "never"],
  [InvalidValueError, "INVALID_VALUE", "never"],
  [CancelledError, "CANCELLED", "never"],
  [NonRetryableError, undefined, "never"],
];

/**
 * @param {any} thrown
 * @param {string} defaultCode the code for an error that has none of its own
 * @returns {string} JSON text, whatever was thrown
 */
export function encodeError(thrown, defaultCode) {
  const [, code, retry] = RETRY_RULES.find(([kind]) => thrown instanceof kind) ?? [];
  return JSON.stringify({
    code: code ?? delivered.get(thrown)?.code ?? defaultCode,
    ...fieldsOf(thrown),
    causes: mayHaveCauses(thrown) ? host.load("causes.js").causesOf(thrown) : undefined,
    retry,
    retryAt: thrown instanceof RetryAfterError && Number.isFinite(thrown.retryAt) ? thrown.retryAt : undefined,
  });
}

/** @param {unknown} thrown */
const mayHaveCauses = (thrown) =>
  thrown instanceof Error && ("cause" in thrown || "errors" in thrown || "suppressed" in thrown);

/**
 * Returns the result of `read` as text, masked and truncated. Returns undefined if `read` throws.
 * @type {(read: () => unknown, hide?: typeof mask) => string | undefined}
 */
export function tryText(read, hide = mask) {
  try {
    const value = read();
    return value === undefined ? undefined : hide(String(value)).slice(0, 16_384).toWellFormed();
  } catch {
    return undefined;
  }
}

/** @param {any} thrown */
export function fieldsOf(thrown) {
  const isError = thrown instanceof Error;
  const message = tryText(() => (isError || typeof thrown?.message === "string" ? thrown.message : describe(thrown)));
  return {
    name: (isError && tryText(() => nameOf(thrown))) || "Error",
    message: message ?? "something was thrown that cannot be shown",
    stack: isError ? tryText(() => thrown.stack) : undefined,
    properties: isError ? tryText(() => plainProperties(thrown), String) : undefined,
  };
}

/** @param {unknown} thrown */
const describe = (thrown) => (typeof thrown === "object" ? JSON.stringify(thrown) : String(thrown));

/**
 * Returns an error's name. A subclass that sets no name inherits its parent's, so the class name is more informative.
 * @param {Error} error
 */
function nameOf(error) {
  const named = Object.hasOwn(error, "name") || Object.hasOwn(Object.getPrototypeOf(error), "name");
  return named ? error.name : error.constructor.name || error.name;
}

/**
 * Returns the JSON text of an error's primitive properties, such as `status` or `code`. Objects are left out, because
 * an HTTP client's error may hold its whole request, including credentials.
 * @param {Error} error
 */
function plainProperties(error) {
  const plain = Object.entries(error).filter(
    ([key, value]) => !["name", "message", "stack"].includes(key) && /^(string|number|boolean)$/.test(typeof value),
  );
  // Each key and value is masked separately, because masking the JSON text could make it invalid.
  const masked = plain.map((entry) => entry.map((part) => (mask(`${part}`) === `${part}` ? part : mask(`${part}`))));
  return plain.length === 0 ? undefined : JSON.stringify(Object.fromEntries(masked));
}
