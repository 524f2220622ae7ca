// Implements the `run` object, and calls the handlers of queries and updates.
import { encodeError } from "./errors.js";
import { host } from "./host.js";
import { encode } from "./json.js";
import { checkFunction, checkKeys, checkObject, checkText } from "./options.js";
import { reportAllRejections } from "./rejections.js";

/** @typedef {(value: unknown) => unknown} Handler */

/** @type {Map<string, Handler>} */
const queries = new Map();
/** @type {Map<string, { handler: Handler, validate?: Handler }>} */
const updates = new Map();
const { parse } = JSON;

/** The prototype of every `run` object. No member uses `this`, so the object can be destructured. */
export const runPrototype = Object.freeze({
  get historyLength() {
    return host.growth()[0];
  },
  get historyBytes() {
    return host.growth()[1];
  },
  get continueAsNewSuggested() {
    return host.growth()[2] === 1;
  },
  /** @param {unknown} input */
  continueAsNew(input) {
    reportAllRejections();
    host.continueAsNew(encode(input, () => "the next run's input"));
    return new Promise(() => {});
  },
  /** @param {unknown} fields */
  upsertMemo(fields) {
    host.upsertMemo(/** @type {string} */ (encode(checkObject(fields, "a memo"), () => "the memo")));
  },
  /** @type {(name: unknown, handler: unknown) => void} */
  onQuery(name, handler) {
    queries.set(checkText(name, "a query's name"), checkFunction(handler, "a query's handler"));
  },
  /** @type {(name: string, handler: unknown, options?: unknown) => void} */
  onUpdate(name, handler, options = {}) {
    const { validate } = checkKeys(options, ["validate"], `update "${checkText(name, "an update's name")}"`);
    const entry = {
      handler: checkFunction(handler, "an update's handler"),
      validate: validate === undefined ? undefined : checkFunction(validate, "validate"),
    };
    host.onUpdate(name);
    updates.set(name, entry);
  },
});

/** @type {(kind: string, name: string, known: Map<string, unknown>) => string} */
const notFoundMessage = (kind, name, known) =>
  `the run has no ${kind} named "${name}"; it has ${[...known.keys()].join(", ") || "none so far"}`;

/**
 * @param {string} name
 * @param {string} [json]
 */
export async function query(name, json) {
  const handler = queries.get(name);
  try {
    if (!handler) throw new Error(notFoundMessage("query", name, queries));
    const result = await handler(json === undefined ? undefined : parse(json));
    host.answered(encode(result, () => `the answer of query "${name}"`));
  } catch (error) {
    host.answered(undefined, encodeError(error, handler ? "QUERY_FAILED" : "QUERY_NOT_FOUND"));
  }
}

/** @type {(name: string, json: string) => Promise<void>} */
export async function validate(name, json) {
  try {
    const entry = updates.get(name);
    if (!entry) throw new Error(notFoundMessage("update", name, updates));
    if ((await entry.validate?.call(undefined, parse(json))) === false) throw new Error("its validator gave false");
    host.answered();
  } catch (error) {
    host.answered(undefined, encodeError(error, "UPDATE_REJECTED"));
  }
}

/** @type {(id: string, name: string, json: string) => Promise<void>} */
export async function update(id, name, json) {
  try {
    const answer = await updates.get(name)?.handler.call(undefined, parse(json));
    host.updated(id, encode(answer, () => `the answer of update "${name}"`));
  } catch (error) {
    host.updated(id, undefined, encodeError(error, "UPDATE_FAILED"));
  }
}
