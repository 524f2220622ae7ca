// The assertions of users' tests.

/** @type {(value: unknown) => string} */
function show(value) {
  const isPlain = typeof value === "string" || (typeof value === "object" && !(value instanceof Error || value instanceof RegExp));
  const text = isPlain ? JSON.stringify(value) : String(value);
  return text.length > 1000 ? `${text.slice(0, 1000)}…` : text;
}

/** @type {(value: any) => unknown} */
const contents = (value) =>
  value instanceof Date ? value.getTime() : value instanceof Map || value instanceof Set ? [...value] : value;

/**
 * A field that is undefined counts as absent, as it does in JSON.
 * @type {(found: any, wanted: any, mayHaveMore?: boolean) => boolean}
 */
function equals(found, wanted, mayHaveMore = false) {
  [found, wanted] = [contents(found), contents(wanted)];
  if (typeof found !== "object" || typeof wanted !== "object" || !found || !wanted) return Object.is(found, wanted);
  if (Array.isArray(found) !== Array.isArray(wanted)) return false;
  if (Array.isArray(found) && found.length !== wanted.length) return false;
  const ownOfErrors = wanted instanceof Error ? ["name", "message"] : [];
  const keys = [...Object.keys(wanted), ...ownOfErrors, ...(mayHaveMore ? [] : Object.keys(found))];
  return keys.every((key) => equals(found[key], wanted[key], mayHaveMore));
}

/** @type {(text: string, wanted: string | RegExp) => boolean} */
const matches = (text, wanted) => (wanted instanceof RegExp ? wanted.test(text) : text.includes(wanted));

/** @type {Record<string, (found: any, wanted: any) => boolean>} */
const MATCHERS = {
  toBe: Object.is,
  toEqual: equals,
  toMatchObject: (found, wanted) => equals(found, wanted, true),
  toContain: (found, wanted) => found.includes(wanted),
  toMatch: matches,
  toHaveLength: (found, wanted) => found.length === wanted,
  toBeGreaterThan: (found, wanted) => found > wanted,
  toBeLessThan: (found, wanted) => found < wanted,
  toBeTruthy: Boolean,
};

/** @type {(use: (name: string, matcher: (typeof MATCHERS)[string], wanted: unknown) => unknown) => object} */
const matchers = (use) =>
  Object.fromEntries(
    Object.entries(MATCHERS).map(([name, matcher]) => [name, (/** @type {unknown} */ wanted) => use(name, matcher, wanted)]),
  );

/** @type {(found: unknown, name: string, wanted: unknown) => Error} */
function mismatch(found, name, wanted) {
  const words = name.replace(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
  const message = `expected ${show(found)} ${words}${name.endsWith("Truthy") ? "" : ` ${show(wanted)}`}`;
  return Object.assign(new Error(message), { name: "AssertionError" });
}

/** @param {unknown} found */
export function expect(found) {
  /** @param {boolean} holds */
  const asserting = (holds) =>
    matchers((name, matcher, wanted) => {
      if (matcher(found, wanted) !== holds) throw mismatch(found, holds ? name : `not ${name}`, wanted);
    });
  /** @param {string | RegExp} wanted */
  const toThrow = (wanted = "") => {
    // Made now, while the test's line is on the stack.
    const failure = mismatch(undefined, "", "");
    /** @param {string} what */
    const fail = (what) => Promise.reject(Object.assign(failure, { message: `expected an error with ${show(wanted)}, but ${what}` }));
    return Promise.resolve(found).then(
      (value) => fail(`got the value ${show(value)}`),
      (error) => (matches(String(error), wanted) ? undefined : fail(`got ${show(error)}`)),
    );
  };
  return { ...asserting(true), not: asserting(false), rejects: { toThrow } };
}
