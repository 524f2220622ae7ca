// Implements the `state` object.
import { host } from "./host.js";
import { encode } from "./json.js";
import { resultOf } from "./operations.js";
import { checkText } from "./options.js";

const { parse } = JSON;

/** @param {unknown} key */
const checked = (key) => checkText(key, "a key of state");

export const state = Object.freeze({
  /** @param {unknown} key */
  get: async (key) => parse(await resultOf(host.readState(checked(key)))),
  /** @type {(key: unknown, value: unknown) => Promise<void>} */
  set: async (key, value) => host.setState(checked(key), encode(value, () => `the state "${key}"`)),
  /** @param {unknown} key */
  delete: async (key) => host.setState(checked(key)),
  /** @type {(key: unknown, by?: number) => Promise<number>} */
  async increment(key, by = 1) {
    if (!Number.isFinite(by)) throw new TypeError(`state.increment takes a finite number, not ${String(by)}`);
    const reading = resultOf(host.readState(checked(key)));
    // The increment is registered before the read returns, so that it counts even if the step does not await it.
    host.addToState(checked(key), by);
    const before = parse(await reading) ?? 0;
    if (typeof before !== "number") throw new TypeError(`the state "${key}" is not a number, so it cannot be incremented`);
    return before + by;
  },
});
