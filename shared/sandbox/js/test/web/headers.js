import { equal, throws } from "../assert.js";

export default {
  "names ignore case and repeats are joined": async () => {
    const headers = new Headers([["X-A", "1"], ["x-a", "2"], ["Cookie", "a=1"], ["cookie", "b=2"]]);
    equal([headers.get("X-a"), headers.get("cookie"), headers.get("b")], ["1, 2", "a=1; b=2", null]);
    headers.set("x-A", 3);
    headers.delete("COOKIE");
    equal([headers.get("x-a"), headers.has("X-A"), headers.has("cookie")], ["3", true, false]);
  },
  "iteration is sorted and keeps cookies apart": async () => {
    const headers = new Headers({ z: "1", "Set-Cookie": "b=1", a: "2" });
    headers.append("set-cookie", "a=1");
    equal([...new Headers(headers)], [["a", "2"], ["set-cookie", "b=1"], ["set-cookie", "a=1"], ["z", "1"]]);
    equal([headers.getSetCookie(), headers.get("set-cookie")], [["b=1", "a=1"], "b=1, a=1"]);
    headers.delete("set-cookie");
    const seen = [];
    headers.forEach((value, name, parent) => seen.push(name, value, parent === headers));
    equal(seen, ["a", "2", true, "z", "1", true]);
    equal([[...headers.keys()], [...headers.values()], headers.getSetCookie()], [["a", "z"], ["2", "1"], []]);
  },
  "values lose only HTTP white space": async () => {
    equal(new Headers({ a: " \t\r\n\u00a0é \n" }).get("a"), "\u00a0é");
  },
  "bad names, values and lists are refused": async () => {
    for (const name of ["", "a b", "a:", "é", "a\n"]) throws("TypeError", () => new Headers().set(name, "1"));
    for (const value of ["a\rb", "a\nb", "a\0", "€"]) throws("TypeError", () => new Headers().append("a", value));
    for (const init of [null, "ab", ["ab"], [["a"]], [["a", "b", "c"]]]) throws("TypeError", () => new Headers(init));
  },
};
