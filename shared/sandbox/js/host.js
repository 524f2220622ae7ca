// Exposes the engine's native functions. Only built-in modules can import this module.

/** @import { Natives } from "./natives.js" */
/** @import { WebNatives } from "./web/natives.js" */

const scope = /** @type {{ stepwellHost?: Natives & WebNatives }} */ (globalThis);

const natives = /** @type {Natives & WebNatives} */ (scope.stepwellHost);
delete scope.stepwellHost;

/** @type {Map<string, unknown>} */
const loaded = new Map();
natives.load = (/** @type {string} */ path) => {
  if (!loaded.has(path)) loaded.set(path, natives.importNow(path));
  return loaded.get(path);
};

// The object is frozen, because restoring the heap could not bring back a native function that was garbage-collected.
export const host = Object.freeze(natives);
