// Implements `expect`, the assertions in users' tests.

/** @type {(value: unknown) => string} */
function show(value) {
  const isPlain =
    typeof value === "string" || (typeof value === "object" && !(value instanceof Error || value instanceof RegExp));
  const text = isPlain ? JSON.stringify(value) : String(value);
  return text.length > 1000 ? `${text.slice(0, 1000)}…` : text;
}

/** @type {(value: any) => unknown} */
const contents = (value) =>
  value instanceof Date ? value.getTime() : value instanceof Map || value instanceof Set ? [...value] : value;

/**
 * Compares two values deeply. An undefined field counts as absent, as it does in JSON.
 * @type {(actual: any, expected: any, mayHaveMore?: boolean) => boolean}
 */
function equals(actual, expected, mayHaveMore = false) {
  actual = contents(actual);
  expected = contents(expected);
  if (typeof actual !== "object" || typeof expected !== "object" || !actual || !expected) {
    return Object.is(actual, expected);
  }
  if (Array.isArray(actual) !== Array.isArray(expected)) return false;
  if (Array.isArray(actual) && actual.length !== expected.length) return false;
  const errorKeys = expected instanceof Error ? ["name", "message"] : [];
  const keys = [...Object.keys(expected), ...errorKeys, ...(mayHaveMore ? [] : Object.keys(actual))];
  return keys.every((key) => equals(actual[key], expected[key], mayHaveMore));
}

/** @type {(text: string, expected: string | RegExp) => boolean} */
const matches = (text, expected) => (expected instanceof RegExp ? expected.test(text) : text.includes(expected));

/** @type {Record<string, (actual: any, expected: any) => boolean>} */
const MATCHERS = {
  toBe: Object.is,
  toEqual: equals,
  toMatchObject: (actual, expected) => equals(actual, expected, true),
  toContain: (actual, expected) => actual.includes(expected),
  toMatch: matches,
  toHaveLength: (actual, expected) => actual.length === expected,
  toBeGreaterThan: (actual, expected) => actual > expected,
  toBeLessThan: (actual, expected) => actual < expected,
  toBeTruthy: Boolean,
};

/** @type {(use: (name: string, matcher: (typeof MATCHERS)[string], expected: unknown) => unknown) => object} */
const matchers = (use) =>
  Object.fromEntries(
    Object.entries(MATCHERS).map(([name, matcher]) => [
      name,
      (/** @type {unknown} */ expected) => use(name, matcher, expected),
    ]),
  );

/** @type {(actual: unknown, name: string, expected: unknown) => Error} */
function mismatch(actual, name, expected) {
  const words = name.replace(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
  const message = `expected ${show(actual)} ${words}${name.endsWith("Truthy") ? "" : ` ${show(expected)}`}`;
  return Object.assign(new Error(message), { name: "AssertionError" });
}

/** @param {unknown} actual */
export function expect(actual) {
  /** @param {boolean} holds */
  const asserting = (holds) =>
    matchers((name, matcher, expected) => {
      if (matcher(actual, expected) !== holds) throw mismatch(actual, holds ? name : `not ${name}`, expected);
    });
  /** @param {string | RegExp} expected */
  const toThrow = (expected = "") => {
    // The error is created now, while the test's line is on the stack.
    const failure = mismatch(undefined, "", "");
    /** @param {string} what */
    const fail = (what) =>
      Promise.reject(Object.assign(failure, { message: `expected an error with ${show(expected)}, but ${what}` }));
    return Promise.resolve(actual).then(
      (value) => fail(`got the value ${show(value)}`),
      (error) => (matches(String(error), expected) ? undefined : fail(`got ${show(error)}`)),
    );
  };
  return { ...asserting(true), not: asserting(false), rejects: { toThrow } };
}
