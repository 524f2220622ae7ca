// These calls of the locale methods run in the sandbox and in Node, and `src/tests/locale.rs` compares the results.

const dates = ["2027-07-01T02:30Z", "2027-12-25T12:05:09Z", "2000-01-01T00:00Z", "0005-03-04", "-000001-03-04", "no"];
const numbers = [0, -0, 7, 999, 1000, -1234567.891, 0.1 + 0.2, 1.005, 1.0005, 999.9996, -1e-7, 1e21, 1.5e300, NaN];
const words = ["a", "A", "b", "B", "ä", "a\u0308", "z", "Ø", "ß", "ss", "ch", "a10", "a2", "a b", "_a", "", "я", "中"];
const texts = ["Istanbul is İzmir", "ΟΔΟΣ οδος", "straße"];
const digits = (width) => ({ year: "numeric", month: width, day: width, hour: width, minute: width, second: width });
const allNumbers = [...numbers, -Infinity, 10n ** 25n, -5n];
const lists = [[1234.5, null, new Date(0), "x", [1000n]], new Float64Array([1234.5, 1])];
const ofDates = ["toLocaleString", "toLocaleDateString", "toLocaleTimeString"];
const ofCase = ["toLocaleUpperCase", "toLocaleLowerCase"];
const asDates = dates.map((text) => new Date(text));

// Each row has values, methods, and lists of arguments.
const supported = [
  [asDates, ofDates, [[], ["en-US"], [["en"], { timeZone: "UTC" }], [undefined, digits("2-digit")], ["en_US"]]],
  [asDates, ofDates, [["en-US", { year: "2-digit", month: "2-digit", day: "numeric" }]]],
  [asDates, ofDates, [["en-US", { hour: "numeric", minute: "2-digit", hour12: true }]]],
  [allNumbers, ["toLocaleString"], [[], ["en-GB"], ["ja"], ["en", { useGrouping: false, minimumIntegerDigits: 2 }]]],
  [allNumbers, ["toLocaleString"], [["en", { minimumFractionDigits: 2, maximumFractionDigits: 2 }]]],
  [allNumbers, ["toLocaleString"], [[[], { maximumFractionDigits: 0 }], ["en", { minimumFractionDigits: 5 }]]],
  [[7, 999], ["toLocaleString"], [["de-DE"]]],
  [lists, ["toLocaleString"], [[], ["en-US", { minimumFractionDigits: 2 }]]],
  [texts, ofCase, [[], ["tr"], ["az-AZ"], ["de"], ["el"], ["lt"]]],
  ...[
    [],
    ["sv"],
    ["cs"],
    ["da"],
    ["de-u-co-phonebk"],
    ["en-u-kn"],
    ["en", { numeric: true, caseFirst: "upper" }],
    ["en", { ignorePunctuation: true }],
    ...["base", "accent", "case"].map((sensitivity) => [undefined, { sensitivity }]),
  ].map((rest) => [words, ["localeCompare"], words.map((word) => [word, ...rest])]),
];
const other = [
  [asDates, ofDates, [["en-CA"], ["en-GB"], ["en-US-u-hc-h23"], ["en-US", { timeZone: "America/Denver" }]]],
  [asDates, ofDates, [{ month: "long" }, { year: "numeric" }, { hour12: false }, { weekday: "long" }].map((o) => ["en", o])],
  [allNumbers, ["toLocaleString"], [["de"], ["fr"], ["ar-EG"], ["en-IN"], ["sv"], ["es", { useGrouping: false }]]],
  [allNumbers, ["toLocaleString"], [{ style: "percent" }, { notation: "compact" }].map((options) => ["en", options])],
  [lists, ["toLocaleString"], [["de"], ["en", { style: "currency", currency: "USD" }]]],
  [["άλφα", "ÌÍ", "i\u0307"], ofCase, [["el"], ["lt"], ["tr"]]],
  [words, ["localeCompare"], [["ae", "de", { usage: "search" }]]],
];

function answersTo(rows) {
  const found = {};
  for (const [values, methods, calls] of rows) {
    for (const [index, value] of values.entries()) {
      for (const [method, args] of methods.flatMap((method) => calls.map((args) => [method, args]))) {
        const call = `${typeof value === "object" ? "object" : String(value)} (${index}) ${method} ${JSON.stringify(args)}`;
        try {
          found[call] = value[method](...args);
        } catch (error) {
          found[call] = error.name;
        }
      }
    }
  }
  return found;
}

export default function answers() {
  return { supported: answersTo(supported), other: answersTo(other) };
}
