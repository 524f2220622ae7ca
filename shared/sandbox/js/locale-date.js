// Formats dates as Node does in en-US and UTC. Only numeric fields are supported.
import { checkOptions, localeOf, unsupported } from "./locale-request.js";

const DIGITS = ["numeric", "2-digit"];
const DATE = ["year", "month", "day"];
const TIME = ["hour", "minute", "second"];
const OPTIONS = {
  ...Object.fromEntries([...DATE, ...TIME].map((name) => [name, DIGITS])),
  timeZone: ["UTC", "utc", "GMT", "Etc/UTC", "Etc/GMT"],
  hour12: [true],
  hourCycle: ["h12"],
  calendar: ["gregory"],
  numberingSystem: ["latn"],
  weekday: [],
  era: [],
  dayPeriod: [],
  fractionalSecondDigits: [],
  timeZoneName: [],
  dateStyle: [],
  timeStyle: [],
};

/** @param {number} number */
const twoDigits = (number) => String(number).padStart(2, "0").slice(-2);

/**
 * @param {string} method
 * @param {string[][]} defaults the groups of fields to show if the options name none of their fields
 * @returns {(date: Date, locales?: unknown, options?: any) => string}
 */
const formatter =
  (method, defaults) =>
  (date, locales, options = {}) => {
    if (Number.isNaN(Date.prototype.getTime.call(date))) return "Invalid Date";
    if (!["en", "en-us"].includes(localeOf(locales))) throw unsupported(method, `the locale "${locales}"`);
    checkOptions(method, options, OPTIONS);

    const widths = Object.fromEntries([...DATE, ...TIME].map((name) => [name, options[name]]));
    const defaultFields = defaults.flat();
    if (!defaultFields.some((name) => widths[name])) {
      for (const name of defaultFields) widths[name] = "numeric";
    }
    const hasDate = DATE.some((name) => widths[name]);
    const hasTime = TIME.some((name) => widths[name]);
    if ((hasDate && !DATE.every((name) => widths[name])) || (hasTime && !(widths.hour && widths.minute))) {
      throw unsupported(method, "a part of a date or of a time");
    }

    /** @type {(name: string, number: number) => string} */
    const field = (name, number) => (widths[name] === "2-digit" ? twoDigits(number) : String(number));
    const parts = [];
    if (hasDate) {
      // The year 0 is 1 BC.
      const year = date.getUTCFullYear() > 0 ? date.getUTCFullYear() : 1 - date.getUTCFullYear();
      parts.push(`${field("month", date.getUTCMonth() + 1)}/${field("day", date.getUTCDate())}/${field("year", year)}`);
    }
    if (hasTime) {
      const hour = date.getUTCHours();
      const seconds = widths.second ? `:${twoDigits(date.getUTCSeconds())}` : "";
      const half = hour < 12 ? "AM" : "PM";
      parts.push(`${field("hour", hour % 12 || 12)}:${twoDigits(date.getUTCMinutes())}${seconds} ${half}`);
    }
    return parts.join(", ");
  };

export const formatDateAndTime = formatter("toLocaleString", [DATE, TIME]);
export const formatDate = formatter("toLocaleDateString", [DATE]);
export const formatTime = formatter("toLocaleTimeString", [TIME]);
