// The engine's native functions. Only built-in modules can import this.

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

// Frozen, because a native that was collected could not be brought back by restoring the heap.
export const host = Object.freeze(natives);
