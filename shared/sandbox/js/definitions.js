// Implements `workflow()`, and finds the workflows that a module exports.
import { host } from "./host.js";
import { optionsJson } from "./json.js";
import { checkObject } from "./options.js";

/**
 * @typedef {object} Definition
 * @property {string} name
 * @property {string} options The options as JSON text.
 * @property {string} site The stack at the definition, which distinguishes a re-export from a second workflow with
 *   the same name.
 * @property {(context: object) => unknown} handler
 */

/** @type {WeakMap<object, Definition>} */
const definitions = new WeakMap();

/**
 * @param {unknown} rawOptions
 * @param {Definition["handler"]} handler
 */
export function workflow(rawOptions, handler) {
  const what = "the options of a workflow";
  const options = optionsJson(checkObject(rawOptions, what), () => what);
  host.checkDefinition(options);
  const { name } = JSON.parse(options);
  if (typeof handler !== "function") throw new TypeError(`workflow "${name}" needs a function as its second argument`);
  const handle = Object.freeze({ name });
  definitions.set(handle, { name, options, handler, site: new Error().stack ?? "" });
  return handle;
}

/**
 * Returns the definitions of a module's workflows. An export may be a workflow or an array of workflows.
 * @param {Record<string, any>} exports
 */
export const exportedBy = (exports) => Object.values(exports).flat().flatMap((value) => definitions.get(value) ?? []);
