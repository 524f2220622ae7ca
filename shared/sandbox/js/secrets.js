// Implements the `secrets` object.
import { NonRetryableError } from "./errors.js";
import { host } from "./host.js";
import { resultOf } from "./operations.js";
import { checkText } from "./options.js";

export const secrets = Object.freeze({
  /** @param {unknown} name */
  async get(name) {
    const reading = resultOf(host.readSecret(checkText(name, "a secret's name")));
    try {
      return await reading;
    } catch (error) {
      throw new NonRetryableError(/** @type {Error} */ (error).message);
    }
  },
});
