// The error classes, and errors on their way to and from the record.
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
   * @param {string | number | Date | null} retryAfter also a Retry-After header, or null for the usual pause
   * @param {ErrorOptions} [options]
   */
  constructor(message, retryAfter, options) {
    super(message, options);
    this.retryAt = retryAfter === null ? undefined : timeOf(retryAfter);
  }
}

/** @param {string | number | Date} when */
function timeOf(when) {
  if (when instanceof Date) return +when;
  if (typeof when === "string" && when.endsWith(" GMT") && Date.parse(when)) return Date.parse(when);
  return Date.now() + (typeof when === "string" && /^\d+$/.test(when) ? +when * 1000 : milliseconds(when, "retryAfter"));
}

const own = {
  CancelledError,
  ChildFailedError,
  FatalError,
  InvalidValueError,
  NonRetryableError,
  OutcomeUnknown,
  RefusedError,
  RetryAfterError,
};
for (const [name, { prototype }] of Object.entries(own)) {
  Object.defineProperty(prototype, "name", { value: name, writable: true, configurable: true });
}
/** @type {Record<string, { prototype: Error }>} */
const classes = { ...own, TypeError, RangeError, SyntaxError, ReferenceError, URIError, EvalError };

/**
 * @typedef {object} Failure
 * @property {string} code
 * @property {string} name
 * @property {string} message
 * @property {string | null} [stack]
 * @property {string | null} [properties] a JSON object
 * @property {import("./causes.js").Causes | null} [causes]
 */

/**
 * A step's error keeps its code and its trace when the workflow lets it through.
 * @type {WeakMap<object, Failure>}
 */
const delivered = new WeakMap();

/** @param {any} thrown */
export const isOfStep = (thrown) => delivered.has(thrown);

/** @param {string} json a Failure */
export function decodeError(json) {
  /** @type {Failure} */
  const failure = JSON.parse(json);
  const error = rebuild({ ...failure, stack: failure.stack?.replace(/^[^]*?\n(?= {4}at )/, "") });
  if (failure.causes) host.load("causes.js").restoreCauses(error, failure.causes);
  delivered.set(error, failure);
  return error;
}

/** @param {Omit<Failure, "code">} recorded whose stack has no heading */
export function rebuild({ name, message, stack, properties }) {
  const error = new Error(message);
  if (Object.hasOwn(classes, name)) Object.setPrototypeOf(error, classes[name].prototype);
  Object.assign(error, JSON.parse(properties ?? "{}"));
  const hidden = { writable: true, configurable: true };
  return Object.defineProperties(error, { name: { value: name, ...hidden }, stack: { value: stack ?? "", ...hidden } });
}

/** @type {[Function, string | undefined, string][]} */
const treatments = [
  [FatalError, "FATAL_ERROR", "fatal"],
  [OutcomeUnknown, "OUTCOME_UNKNOWN", "never"],
  [InvalidValueError, "INVALID_VALUE", "never"],
  [CancelledError, "CANCELLED", "never"],
  [NonRetryableError, undefined, "never"],
];

/**
 * @param {any} thrown
 * @param {string} usualCode
 * @returns {string} JSON, whatever was thrown
 */
export function encodeError(thrown, usualCode) {
  const [, code, retry] = treatments.find(([kind]) => thrown instanceof kind) ?? [];
  return JSON.stringify({
    code: code ?? delivered.get(thrown)?.code ?? usualCode,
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
 * Masks what `read` gives, and gives nothing if it throws.
 * @type {(read: () => unknown, hide?: typeof mask) => string | undefined}
 */
export function text(read, hide = mask) {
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
  const message = text(() => (isError || typeof thrown?.message === "string" ? thrown.message : describe(thrown)));
  return {
    name: (isError && text(() => nameOf(thrown))) || "Error",
    message: message ?? "something was thrown that cannot be shown",
    stack: isError ? text(() => thrown.stack) : undefined,
    properties: isError ? text(() => plainProperties(thrown), String) : undefined,
  };
}

/** @param {unknown} thrown */
const describe = (thrown) => (typeof thrown === "object" ? JSON.stringify(thrown) : String(thrown));

/**
 * A subclass that sets no name inherits that of its parent, which says less.
 * @param {Error} error
 */
function nameOf(error) {
  const named = Object.hasOwn(error, "name") || Object.hasOwn(Object.getPrototypeOf(error), "name");
  return named ? error.name : error.constructor.name || error.name;
}

/**
 * Such as `status` or `code`. Objects stay behind: a client's error may hold its whole request, credentials included.
 * @param {Error} error
 */
function plainProperties(error) {
  const plain = Object.entries(error).filter(
    ([key, value]) => !["name", "message", "stack"].includes(key) && /^(string|number|boolean)$/.test(typeof value),
  );
  // One by one, since a mask over the JSON text could break it.
  const masked = plain.map((entry) => entry.map((part) => (mask(`${part}`) === `${part}` ? part : mask(`${part}`))));
  return plain.length === 0 ? undefined : JSON.stringify(Object.fromEntries(masked));
}
