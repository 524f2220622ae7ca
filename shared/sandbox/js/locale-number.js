// Formats decimal numbers as Node does in English.
import { checkOptions, localeOf, unsupported } from "./locale-request.js";

const METHOD = "toLocaleString";
const LIKE_ENGLISH = /^(en(-(us|gb|ca|au|nz|ie))?|ja(-jp)?|ko(-kr)?|zh(-(cn|tw))?)$/;
/** These locales write a whole number below 1,000 as English does. */
const WITH_LATIN_DIGITS =
  /^(en|de|fr|es|it|pt|nl|sv|da|nb|no|fi|pl|cs|sk|hu|ro|ru|uk|tr|el|he|hi|id|vi|th)(-[a-z]{2})?$/;
const COUNTS = Array.from({ length: 21 }, (_, count) => count);
const OPTIONS = {
  minimumFractionDigits: COUNTS,
  maximumFractionDigits: COUNTS,
  minimumIntegerDigits: COUNTS.slice(1),
  useGrouping: [true, false, "auto", "always"],
  style: ["decimal"],
  notation: ["standard"],
  signDisplay: ["auto"],
  numberingSystem: ["latn"],
  roundingMode: ["halfExpand"],
  roundingIncrement: [1],
  roundingPriority: ["auto"],
  trailingZeroDisplay: ["auto"],
  minimumSignificantDigits: [],
  maximumSignificantDigits: [],
};

/** @type {(boxed: number | bigint, locales?: unknown, options?: any) => string} */
export function formatNumber(boxed, locales, options = {}) {
  const number = boxed.valueOf();
  if (typeof number !== "number" && typeof number !== "bigint") throw new TypeError(`${METHOD} needs a number`);
  const locale = localeOf(locales);
  checkOptions(METHOD, options, OPTIONS);
  const text = inEnglish(number, options);
  if (LIKE_ENGLISH.test(locale) || (WITH_LATIN_DIGITS.test(locale) && /^\d+$/.test(text))) return text;
  throw unsupported(METHOD, `the locale "${locales}"`);
}

/** @type {(number: number | bigint, options: any) => string} */
function inEnglish(number, options) {
  const { minimumFractionDigits: least = 0, maximumFractionDigits: most = Math.max(least, 3) } = options;
  if (least > most) throw new RangeError("maximumFractionDigits is less than minimumFractionDigits");
  if (Number.isNaN(number)) return "NaN";
  const sign = number < 0 || Object.is(number, -0) ? "-" : "";
  if (number === Infinity || number === -Infinity) return `${sign}∞`;

  const digits = String(scaled(String(number).replace("-", ""), most)).padStart(most + 1, "0");
  const point = digits.length - most;
  const fraction = digits.slice(point).replace(/0+$/, "").padEnd(least, "0");
  const whole = digits.slice(0, point).padStart(options.minimumIntegerDigits ?? 1, "0");
  const grouped = options.useGrouping === false ? whole : whole.replace(/\B(?=(\d{3})+$)/g, ",");
  return sign + grouped + (fraction && `.${fraction}`);
}

/**
 * Returns the number times 10 to the power of `places`, rounded half up. Node rounds the decimal text, so 1.005 becomes
 * 1.01, whereas `toFixed` rounds the binary value to 1.00.
 * @type {(decimal: string, places: number) => bigint}
 */
function scaled(decimal, places) {
  const [mantissa, exponent = "0"] = decimal.split("e");
  const [whole, fraction = ""] = mantissa.split(".");
  const digits = BigInt(whole + fraction);
  const shift = Number(exponent) - fraction.length + places;
  const factor = 10n ** BigInt(Math.abs(shift));
  return shift >= 0 ? digits * factor : (digits + factor / 2n) / factor;
}
