// `workflow()`, and finding the workflows that a module exports.
import { host } from "./host.js";
import { checkKeys, checkText } from "./options.js";

const TRIGGERS_MAX = 20;

/**
 * @typedef {object} Definition
 * @property {string} name
 * @property {{ event: string }[]} triggers
 * @property {boolean} readOnly
 * @property {string} site the stack at its definition, which tells a re-export from a namesake
 * @property {(context: object) => unknown} handler
 */

/** @type {WeakMap<object, Definition>} */
const definitions = new WeakMap();

/**
 * @param {unknown} options
 * @param {Definition["handler"]} handler
 */
export function workflow(options, handler) {
  const given = checkKeys(options, ["name", "triggers", "readOnly"], "a workflow");
  const name = checkText(given.name, "a workflow's name");
  host.checkWorkflowName(name);
  if (typeof handler !== "function") throw new TypeError(`workflow "${name}" needs a function as its second argument`);
  const listed = given.triggers ?? [];
  if (!Array.isArray(listed) || listed.length > TRIGGERS_MAX) {
    throw new TypeError(`triggers must be an array of at most ${TRIGGERS_MAX}, such as [{ event: "order.placed" }]`);
  }
  const triggers = listed.map((trigger) => {
    const event = checkText(checkKeys(trigger, ["event"], "a trigger").event, "a trigger's event");
    host.checkEventName(event);
    return { event };
  });
  const { readOnly = false } = given;
  if (typeof readOnly !== "boolean") throw new TypeError("readOnly must be true or false");
  const handle = Object.freeze({ name });
  definitions.set(handle, { name, triggers, readOnly, handler, site: new Error().stack ?? "" });
  return handle;
}

/**
 * An export may be a workflow or an array of them.
 * @param {Record<string, any>} exports
 */
export const exportedBy = (exports) => Object.values(exports).flat().flatMap((value) => definitions.get(value) ?? []);
