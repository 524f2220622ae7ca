// Checks the arguments of the locale methods, and creates the error for arguments that the sandbox does not support.
import { NonRetryableError } from "./errors.js";

/** @type {(method: string, what: string) => Error} */
export const unsupported = (method, what) =>
  new NonRetryableError(
    `${method} does not support ${what}, because the sandbox has no Intl; build the text yourself, or in a task`,
  );

/**
 * Returns the first of the locales, in lower case. The default is en-US, as it usually is in Node.
 * @param {any} locales
 */
export function localeOf(locales) {
  if (locales === null) throw new TypeError("the locale must not be null");
  const [first = "en-US"] = typeof locales === "string" ? [locales] : Array.from(locales ?? []);
  if (!/^[a-z]{2,3}(-[a-z\d]{1,8})*$/i.test(first)) throw new RangeError(`"${first}" is not a locale such as "en-US"`);
  return String(first).toLowerCase();
}

/**
 * Throws if an option has a value that is not allowed for it. Unknown options are ignored, as they are in Node.
 * @param {string} method
 * @param {any} options
 * @param {Record<string, unknown[]>} allowed
 */
export function checkOptions(method, options, allowed) {
  for (const name in allowed) {
    const value = options[name];
    if (value !== undefined && !allowed[name].includes(value)) {
      throw unsupported(method, `the option ${name}: ${typeof value === "string" ? `"${value}"` : String(value)}`);
    }
  }
}
