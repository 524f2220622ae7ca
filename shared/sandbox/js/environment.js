// Sets up the globals: a clock and random numbers that repeat on replay, and Web APIs that load on first use.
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
// A FinalizationRegistry's callbacks would run at moments that a replay cannot repeat.
Reflect.deleteProperty(globalThis, "FinalizationRegistry");

/**
 * Replaces a locale method, because QuickJS's own ignore their arguments, and differ from Node's even without
 * arguments.
 * @param {any} prototype
 * @param {string} name
 * @param {string} replacement an export of `locale.js`
 */
function replaceLocaleMethod(prototype, name, replacement) {
  const original = prototype[name];
  const { [name]: method } = {
    [name](/** @type {unknown[]} */ ...args) {
      if (this === undefined || this === null) throw new TypeError(`${name} was called on ${this}`);
      if (host.beganOnFirstRelease()) return original.apply(this, args);
      return host.load("locale.js")[replacement](this, ...args);
    },
  };
  Object.defineProperty(prototype, name, { value: method, writable: true, configurable: true });
}

replaceLocaleMethod(Date.prototype, "toLocaleString", "formatDateAndTime");
replaceLocaleMethod(Date.prototype, "toLocaleDateString", "formatDate");
replaceLocaleMethod(Date.prototype, "toLocaleTimeString", "formatTime");
replaceLocaleMethod(Number.prototype, "toLocaleString", "formatNumber");
replaceLocaleMethod(BigInt.prototype, "toLocaleString", "formatNumber");
replaceLocaleMethod(Array.prototype, "toLocaleString", "formatList");
replaceLocaleMethod(Object.getPrototypeOf(Uint8Array.prototype), "toLocaleString", "formatList");
replaceLocaleMethod(String.prototype, "localeCompare", "compare");
replaceLocaleMethod(String.prototype, "toLocaleUpperCase", "toUpperCase");
replaceLocaleMethod(String.prototype, "toLocaleLowerCase", "toLowerCase");

/**
 * Defines a global that a built-in module exports. Unless `eager` is set, the module loads on the global's first use.
 * @param {string} name
 * @param {string} path the path of the module that exports the global
 * @param {boolean} eager
 */
export function provide(name, path, eager) {
  const load = () => {
    const value = host.load(path)[name];
    define(name, value);
    return value;
  };
  if (eager) load();
  else Object.defineProperty(globalThis, name, { get: load, set: define.bind(null, name), configurable: true });
}
