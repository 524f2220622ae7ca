// The globals: a clock and random numbers that repeat on replay, and Web APIs that load when first used.
import { host } from "./host.js";

const now = () => host.now();
Date.now = now;
Math.random = () => host.random();

const ReplayedDate = new Proxy(Date, {
  construct: (target, args, newTarget) => Reflect.construct(target, args.length === 0 ? [now()] : args, newTarget),
  apply: (target) => new target(now()).toString(),
});
Date.prototype.constructor = ReplayedDate;

/**
 * @param {string} name
 * @param {unknown} value
 */
const define = (name, value) => Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });

define("Date", ReplayedDate);
define("performance", { timeOrigin: 0, now });
define("self", globalThis);
// Its callbacks would run at moments that a replay cannot repeat.
Reflect.deleteProperty(globalThis, "FinalizationRegistry");

/**
 * @param {string} name
 * @param {string} path of the module that exports it
 * @param {boolean} atOnce
 */
export function provide(name, path, atOnce) {
  const load = () => {
    const value = host.load(path)[name];
    define(name, value);
    return value;
  };
  if (atOnce) load();
  else Object.defineProperty(globalThis, name, { get: load, set: define.bind(null, name), configurable: true });
}
