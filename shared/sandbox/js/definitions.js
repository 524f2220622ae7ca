// `workflow()`, and finding the workflows that a module exports.
import { host } from "./host.js";
import { optionsJson } from "./json.js";
import { checkObject } from "./options.js";

/**
 * @typedef {object} Definition
 * @property {string} name
 * @property {string} options JSON
 * @property {string} site the stack at its definition, which tells a re-export from a namesake
 * @property {(context: object) => unknown} handler
 */

/** @type {WeakMap<object, Definition>} */
const definitions = new WeakMap();

/**
 * @param {unknown} given
 * @param {Definition["handler"]} handler
 */
export function workflow(given, handler) {
  const options = optionsJson(checkObject(given, "the options of a workflow"), () => "the options of a workflow");
  host.checkDefinition(options);
  const { name } = JSON.parse(options);
  if (typeof handler !== "function") throw new TypeError(`workflow "${name}" needs a function as its second argument`);
  const handle = Object.freeze({ name });
  definitions.set(handle, { name, options, handler, site: new Error().stack ?? "" });
  return handle;
}

/**
 * An export may be a workflow or an array of them.
 * @param {Record<string, any>} exports
 */
export const exportedBy = (exports) => Object.values(exports).flat().flatMap((value) => definitions.get(value) ?? []);
