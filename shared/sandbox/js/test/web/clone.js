import { equal, same, throws } from "../assert.js";

export default {
  "cycles and shared objects keep their shape": async () => {
    const shared = { n: 1n };
    const value = { list: [shared], map: new Map([[shared, new Set([shared])]]) };
    value.self = value;
    const copy = structuredClone(value);
    const [item] = copy.list;
    same(copy.self, copy);
    equal([item === shared, item.n === 1n, copy.map.get(item).has(item)], [false, true, true]);
  },
  "built-in types survive": async () => {
    const buffer = Uint8Array.of(1, 2, 3, 4).buffer;
    const originals = [new Date(5), /a/gi, Object(1), new Uint8Array(buffer, 1, 2), new DataView(buffer, 2)];
    const [date, pattern, boxed, bytes, view] = structuredClone(originals);
    equal([date.getTime(), `${pattern}`, typeof boxed, bytes, view.getUint8(0)], [5, "/a/gi", "object", [2, 3], 3]);
    equal([bytes.buffer === view.buffer, bytes.buffer === buffer], [true, false]);
    const blob = structuredClone(new Blob(["a"], { type: "a/b" }));
    equal([await blob.text(), blob.type], ["a", "a/b"]);
  },
  "errors keep their type, stack and cause": async () => {
    const error = new RangeError("far", { cause: { a: 1 } });
    const copy = structuredClone(error);
    equal([copy instanceof RangeError, copy.message, copy.stack, copy.cause], [true, "far", error.stack, { a: 1 }]);
  },
  "only own data is copied": async () => {
    class Point {
      x = 1;
    }
    same(Object.getPrototypeOf(structuredClone(new Point())), Object.prototype);
    equal(Object.keys(structuredClone(JSON.parse('{"__proto__":{}}'))), ["__proto__"]);
    const sparse = structuredClone(Object.assign(new Array(3), { 1: "a", extra: "b" }));
    equal([sparse.length, Object.keys(sparse)], [3, ["1", "extra"]]);
  },
  "what has no copy is refused": async () => {
    for (const value of [() => {}, Symbol(), Promise.resolve(), new WeakMap()]) {
      throws("DataCloneError", () => structuredClone({ value }));
    }
  },
  "a transfer empties the original": async () => {
    const bytes = Uint8Array.of(1);
    equal([structuredClone(bytes, { transfer: [bytes.buffer] }), bytes.length], [[1], 0]);
  },
};
