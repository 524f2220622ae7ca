import { host } from "../host.js";
import { format } from "./format.js";

/** @typedef {"debug" | "info" | "warn" | "error"} Level */
/** @typedef {(...args: unknown[]) => void} Printer */

/** @type {Map<string, number>} */
const counts = new Map();
/** @type {Map<string, number>} */
const startTimes = new Map();
let indent = "";

/**
 * @param {Level} level
 * @param {string} text
 */
function write(level, text) {
  // Truncation may have split a surrogate pair.
  host.log(level, (indent ? indent + text.replaceAll("\n", `\n${indent}`) : text).toWellFormed());
}

/** @type {(level: Level) => Printer} */
const printer =
  (level) =>
  (...args) =>
    write(level, format(args));

const log = printer("info");

/** @type {Printer} */
function group(...args) {
  if (args.length > 0) log(...args);
  indent += "  ";
}

/** @type {(label?: string, ...args: unknown[]) => void} */
function timeLog(label = "default", ...args) {
  const start = startTimes.get(`${label}`);
  if (start === undefined) write("warn", format(["No timer is named '%s'", label]));
  else log("%s: %dms", label, Date.now() - start, ...args);
}

/** @param {unknown} value */
const dir = (value) => log("%o", value);

export const console = {
  log,
  info: log,
  debug: printer("debug"),
  warn: printer("warn"),
  error: printer("error"),
  dir,
  dirxml: log,
  table: dir,

  /** @type {Printer} */
  trace(...args) {
    const callers = new Error().stack?.replace(/.*\n/, "") ?? "";
    write("error", `Trace${args.length > 0 ? `: ${format(args)}` : ""}\n${callers}`.trimEnd());
  },

  /** @type {(condition?: unknown, ...args: unknown[]) => void} */
  assert(condition, ...args) {
    if (!condition) write("error", args.length > 0 ? `Assertion failed: ${format(args)}` : "Assertion failed");
  },

  count(label = "default") {
    const count = (counts.get(`${label}`) ?? 0) + 1;
    counts.set(`${label}`, count);
    log("%s: %d", label, count);
  },

  countReset(label = "default") {
    counts.delete(`${label}`);
  },

  group,
  groupCollapsed: group,

  groupEnd() {
    indent = indent.slice(2);
  },

  /** A log cannot be wiped, so this only closes the groups. */
  clear() {
    indent = "";
  },

  time(label = "default") {
    if (!startTimes.has(`${label}`)) startTimes.set(`${label}`, Date.now());
  },

  timeLog,

  timeEnd(label = "default") {
    timeLog(label);
    startTimes.delete(`${label}`);
  },
};

Object.defineProperty(console, Symbol.toStringTag, { value: "console", configurable: true });
