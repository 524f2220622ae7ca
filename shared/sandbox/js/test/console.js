// Each case logs, and returns the `[level, text]` lines that the host must have received.

const info = (...texts) => texts.map((text) => ["info", text]);

function withStack(error, stack) {
  error.stack = stack;
  return error;
}

export default {
  "each method has its level": () => {
    for (const method of ["debug", "log", "info", "warn", "error"]) console[method](method);
    console.assert(true, "unseen");
    console.assert(false, "%d", 1);
    const problems = [["warn", "warn"], ["error", "error"], ["error", "Assertion failed: 1"]];
    return [["debug", "debug"], ...info("log", "info"), ...problems];
  },
  "placeholders are filled": () => {
    console.log("%s %d %i %f %o %j%c 100%% %s", "a", "1.5", 2.5, "3.5x", "b", { c: 1 }, "color: red");
    console.log("%s", "a", "b", 1);
    console.log("100%%");
    return info(`a 1.5 2 3.5 'b' {"c":1} 100% %s`, "a b 1", "100%%");
  },
  "values look as they do in Node": () => {
    class Point {
      x = 1;
    }
    console.log(-0, 1n, null, undefined, Symbol("s"), "\ud800", ["it's", 'a"\n'], {}, []);
    console.log({ "a-b": new Point(), run() {} }, new Date(0), /a/g, Object(1));
    console.log(new Map([["a", new Set([1])]]), Uint8Array.of(1, 2));
    console.log(new Headers({ a: "1" }), new URL("https://a.test"));
    console.log({ a: "a".repeat(40), b: { c: "c".repeat(40) } });
    return info(
      `-0 1n null undefined Symbol(s) \ufffd [ "it's", 'a"\\n' ] {} []`,
      "{ 'a-b': Point { x: 1 }, run: [Function: run] } 1970-01-01T00:00:00.000Z /a/g [Number: 1]",
      "Map(1) { 'a' => Set(1) { 1 } } Uint8Array(2) [ 1, 2 ]",
      "Headers { 'a' => '1' } URL { href: 'https://a.test/' }",
      `{\n  a: '${"a".repeat(40)}',\n  b: { c: '${"c".repeat(40)}' }\n}`,
    );
  },
  "an error shows its stack, properties and cause": () => {
    const error = new TypeError("outer", { cause: withStack(new Error("inner"), "") });
    console.log(Object.assign(withStack(error, "    at f (a.ts:1:2)\n"), { code: 7 }));
    return info("TypeError: outer\n    at f (a.ts:1:2) { code: 7, cause: Error: inner }");
  },
  "no value makes logging fail": () => {
    const cycle = {};
    cycle.self = cycle;
    const { proxy, revoke } = Proxy.revocable({}, {});
    revoke();
    const getter = Object.defineProperty({}, "a", { enumerable: true, get: () => console.log("called") });
    console.log("%j", cycle, proxy, getter, Object.create(null));
    return info("{ self: [Circular] } [Unreadable] { a: [Getter] } {}");
  },
  "large values are cut": () => {
    console.log([[[[[[1]]]]]]);
    console.log(new Uint8Array(1e6));
    console.log("a".repeat(20000), 1, 2);
    console.log(new Array(50).fill("b".repeat(16380)));
    return info(
      "[ [ [ [ [ [Array] ] ] ] ] ]",
      `Uint8Array(1000000) [ ${"0, ".repeat(100)}... 999900 more ]`,
      `${"a".repeat(16384)}... 3616 more characters ... 2 more`,
      `[\n  '${"b".repeat(16379)}... 1 more characters',\n  ... 49 more\n]`,
    );
  },
  "groups indent and counters count": () => {
    console.group("group");
    console.log("a\nb");
    console.count();
    console.groupEnd();
    console.count();
    console.countReset();
    console.count();
    console.timeEnd("none");
    const lines = info("group", "  a\n  b", "  default: 1", "default: 2", "default: 1");
    return [...lines, ["warn", "No timer is named 'none'"]];
  },
  "a listener's error is logged, and the next listener runs": () => {
    const target = new EventTarget();
    target.addEventListener("a", () => {
      throw withStack(new Error("broken"), "");
    });
    target.addEventListener("a", () => console.log("next"));
    target.dispatchEvent(new Event("a"));
    return [["error", "An event listener threw Error: broken"], ...info("next")];
  },
};
