import { equal, same, throws } from "../assert.js";

export default {
  "a URL has parts": async () => {
    const url = new URL("../c d?x=1#top", "https://me:pw@Bücher.test:8443/a/b/");
    equal([url.protocol, url.username, url.password, url.port], ["https:", "me", "pw", "8443"]);
    equal([url.hostname, url.host], ["xn--bcher-kva.test", "xn--bcher-kva.test:8443"]);
    equal([url.origin, url.pathname, url.search, url.hash], [`https://${url.host}`, "/a/c%20d", "?x=1", "#top"]);
    equal([JSON.stringify(url), `${url}`], [`"${url.href}"`, url.href]);
  },
  "parts can be set, and bad values are ignored": async () => {
    const url = new URL("http://a.test/");
    Object.assign(url, { protocol: "https", username: "u", password: "p@", host: "b.test:1", pathname: "x y" });
    Object.assign(url, { hostname: "c.test", port: 2, search: "q", hash: "h" });
    Object.assign(url, { port: "none", hostname: "a b", protocol: "mailto" });
    equal(url.href, "https://u:p%40@c.test:2/x%20y?q#h");
    throws("TypeError", () => (url.href = "nothing"));
    throws("TypeError", () => (url.origin = "https://d.test"));
  },
  "a setter never leaves a URL invalid": async () => {
    const url = new URL("queue://user@broker/a");
    url.host = "";
    equal([url.href, url.pathname], ["queue://user@broker/a", "/a"]);
  },
  "a URL that trips the parser's assertions does not panic": async () => {
    // The parser asserts only in debug builds, so either result is acceptable.
    equal(typeof URL.canParse("..", "file:///a/C:"), "boolean");
  },
  "invalid URLs": async () => {
    throws("TypeError", () => new URL("/a"));
    throws("TypeError", () => new URL("https://a.test", "bad base"));
    equal([URL.canParse("/a"), URL.canParse("/a", "https://a.test"), URL.parse("http://[")], [false, true, null]);
    equal(URL.parse("\ud800", "https://a.test").pathname, "/%EF%BF%BD");
  },
  "searchParams and the URL follow each other": async () => {
    const url = new URL("https://a.test/?a=1%202#h");
    const params = url.searchParams;
    equal([params.get("a"), url.search], ["1 2", "?a=1%202"]);
    params.append("b", "&");
    url.pathname = "p";
    equal(url.href, "https://a.test/p?a=1+2&b=%26#h");
    params.append("lost", "1");
    url.search = "?c=3";
    equal([...params], [["c", "3"]]);
    params.append("lost", "1");
    url.href = "https://b.test/??d=%34";
    equal([[...params], url.search], [[["?d", "4"]], "??d=%34"]);
    params.delete("?d");
    equal(url.href, "https://b.test/");
    same(url.searchParams, params);
  },
  "queries are parsed and written": async () => {
    const parsed = new URLSearchParams("?a=b+c&&d&=e=f&%zz=%FF");
    equal([...parsed], [["a", "b c"], ["d", ""], ["", "e=f"], ["%zz", "\ufffd"]]);
    equal(`${new URLSearchParams({ "a b": "*-._~é\ud800", n: 1 })}`, "a+b=*-._%7E%C3%A9%EF%BF%BD&n=1");
    equal(`${new URLSearchParams(new URLSearchParams(new Map([["a", "1"]])))}`, "a=1");
    throws("TypeError", () => new URLSearchParams([["a"]]));
  },
  "search parameters can be edited": async () => {
    const params = new URLSearchParams("b=2&a=1&b=1&c=1&a=2&c=2");
    equal([params.size, params.getAll("b"), params.get("z")], [6, ["2", "1"], null]);
    equal([params.has("a"), params.has("a", 2), params.has("a", 3)], [true, true, false]);
    params.set("a", "x");
    params.set("d", "y");
    params.delete("c", "1");
    equal(`${params}`, "b=2&a=x&b=1&c=2&d=y");
    params.sort();
    equal(`${params}`, "a=x&b=2&b=1&c=2&d=y");
  },
};
