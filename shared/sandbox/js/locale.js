// Implements the locale methods. Each method returns what Node returns in en-US and UTC, or throws.
import { host } from "./host.js";
import { checkOptions, localeOf, unsupported } from "./locale-request.js";

export { formatDate, formatDateAndTime, formatTime } from "./locale-date.js";
export { formatNumber } from "./locale-number.js";

const COMPARE_OPTIONS = {
  usage: ["sort"],
  sensitivity: ["base", "accent", "case", "variant"],
  caseFirst: ["upper", "lower", "false"],
  numeric: [true, false],
  ignorePunctuation: [true, false],
  collation: [],
};

/** @type {(list: ArrayLike<any>, locales?: unknown, options?: unknown) => string} */
export const formatList = (list, locales, options) =>
  Array.from(list, (item) => item?.toLocaleString(locales, options) ?? "").join(",");

/** @type {(left: unknown, right: unknown, locales?: unknown, options?: any) => number} */
export function compare(left, right, locales, options) {
  if (options !== undefined) checkOptions("localeCompare", options, COMPARE_OPTIONS);
  const locale = locales === undefined ? "en-us" : localeOf(locales);
  const order = host.collate(`${left}`.toWellFormed(), `${right}`.toWellFormed(), locale, options ?? {});
  if (typeof order !== "number") throw unsupported("localeCompare", `the locale "${locales}"`);
  return order;
}

// Only Turkish, Azerbaijani, Lithuanian and Greek have rules of their own for case.

/** @param {unknown} locales */
const languageOf = (locales) => localeOf(locales).split("-")[0];

/** @type {(value: unknown, locales?: unknown) => string} */
export function toUpperCase(value, locales) {
  const text = `${value}`;
  const language = languageOf(locales);
  if (language === "tr" || language === "az") return text.replaceAll("i", "İ").toUpperCase();
  if (
    (language === "el" && /\p{Script=Greek}\p{M}/u.test(text.normalize("NFD"))) ||
    (language === "lt" && text.includes("\u0307"))
  ) {
    throw unsupported("toLocaleUpperCase", `these accents in the locale "${locales}"`);
  }
  return text.toUpperCase();
}

/** @type {(value: unknown, locales?: unknown) => string} */
export function toLowerCase(value, locales) {
  const text = `${value}`;
  const language = languageOf(locales);
  if (language === "tr" || language === "az") return text.replace(/İ|I\u0307/g, "i").replaceAll("I", "ı").toLowerCase();
  if (language === "lt" && /[IJĮ]\p{M}|[ÌÍĨ]/u.test(text)) {
    throw unsupported("toLocaleLowerCase", `these accents in the locale "${locales}"`);
  }
  return text.toLowerCase();
}
