import { equal, rejects, same, throws } from "../assert.js";

const SITE = "https://example.test/";
const post = (body, headers) => new Request(SITE, { method: "POST", body, headers, duplex: "half" });

export default {
  "a request is normalized": async () => {
    const request = new Request(new URL("HTTPS://Example.test:443/a/../b c?to=a@b"), { method: "post" });
    equal([request.url, request.method, request.redirect], [`${SITE}b%20c?to=a@b`, "POST", "follow"]);
    equal([request.body, request.signal.aborted, await request.text(), request.bodyUsed], [null, false, "", false]);
    equal(new Request(SITE, { method: "Report" }).method, "Report");
  },
  "bad requests are refused": async () => {
    for (const url of ["/relative", "https://user:secret@example.test/"]) throws("TypeError", () => new Request(url));
    const inits = [{ method: "a b" }, { method: "trace" }, { body: "" }, { redirect: "no" }, { signal: {} }];
    for (const init of inits) throws("TypeError", () => new Request(SITE, init));
  },
  "a request made from another takes its body and follows its signal": async () => {
    const controller = new AbortController();
    const first = new Request(post("hi", { a: "1" }), { signal: controller.signal, redirect: "manual" });
    const second = new Request(first);
    second.headers.set("a", "2");
    controller.abort();
    equal([first.bodyUsed, first.headers.get("a"), await second.text()], [true, "1", "hi"]);
    equal([second.method, second.redirect, second.signal.aborted], ["POST", "manual", true]);
    throws("TypeError", () => new Request(first));
  },
  "each kind of body has its bytes and type": async () => {
    const bytes = new TextEncoder().encode("abcd");
    async function* pieces() {
      yield bytes;
      yield bytes;
    }
    for (const [body, text, type] of [
      ["é", "é", "text/plain;charset=UTF-8"],
      [{}, "[object Object]", "text/plain;charset=UTF-8"],
      [new DataView(bytes.buffer, 1, 2), "bc", null],
      [bytes.buffer, "abcd", null],
      [new URLSearchParams({ a: "b c" }), "a=b+c", "application/x-www-form-urlencoded;charset=UTF-8"],
      [new File(["x"], "f", { type: "a/b" }), "x", "a/b"],
      [new Blob(["x"]), "x", null],
      [pieces(), "abcdabcd", null],
    ]) {
      const request = post(body);
      equal([await request.text(), request.headers.get("content-type")], [text, type]);
    }
    equal(post("x", { "Content-Type": "a/b" }).headers.get("content-type"), "a/b");
  },
  "a body shares no bytes with its source or its clone": async () => {
    const bytes = Uint8Array.of(1);
    const response = new Response(bytes);
    const clone = response.clone();
    bytes[0] = 2;
    new Uint8Array(await clone.arrayBuffer())[0] = 3;
    equal(new Uint8Array(await response.arrayBuffer()), [1]);
  },
  "a body is read once": async () => {
    const response = new Response('\ufeff{"a":1}');
    equal([await response.json(), response.bodyUsed, response.body.locked], [{ a: 1 }, true, true]);
    await rejects("TypeError", response.text());
    throws("TypeError", () => response.clone());
    await rejects("SyntaxError", new Response("{").json());
  },
  "a body's stream counts as used once read": async () => {
    const response = new Response("a");
    same(response.body, response.body);
    const reader = response.body.getReader();
    equal(response.bodyUsed, false);
    await rejects("TypeError", response.text());
    equal([(await reader.read()).value, (await reader.read()).done, response.bodyUsed], [[97], true, true]);
    throws("TypeError", () => new Response(response.body));
  },
  "a streamed body can be cloned, and must be bytes": async () => {
    const request = post(new Blob(["abc"]).stream(), { a: "1" });
    const clone = request.clone();
    equal([await clone.text(), clone.headers.get("a"), await request.text()], ["abc", "1", "abc"]);
    await rejects("TypeError", new Response(ReadableStream.from([1])).text());
  },
  "a response has a status and headers of its own": async () => {
    const response = new Response("x", { status: 404, statusText: "Gone", headers: { "content-type": "A/B" } });
    const clone = response.clone();
    clone.headers.set("a", "1");
    equal([clone.ok, clone.status, clone.statusText, clone.type, clone.url], [false, 404, "Gone", "default", ""]);
    equal([response.headers.has("a"), (await response.blob()).type, new Response().ok], [false, "a/b", true]);
    throws("RangeError", () => new Response(null, { status: 199 }));
    throws("TypeError", () => new Response("", { status: 204 }));
    throws("TypeError", () => new Response("", { statusText: "a\nb" }));
  },
  "Response.json, redirect and error": async () => {
    const json = Response.json([1], { status: 201 });
    equal([json.status, json.headers.get("content-type"), await json.text()], [201, "application/json", "[1]"]);
    throws("TypeError", () => Response.json(undefined));
    const redirect = Response.redirect(SITE, 307);
    equal([redirect.status, redirect.headers.get("location")], [307, SITE]);
    throws("TypeError", () => redirect.headers.delete("location"));
    throws("TypeError", () => redirect.clone().headers.set("a", "1"));
    throws("RangeError", () => Response.redirect(SITE, 200));
    equal([Response.error().type, Response.error().status], ["error", 0]);
  },
  "fetch rejects before it sends anything": async () => {
    await rejects("TypeError", fetch("not a URL"));
    const reason = new RangeError("stop");
    same(await rejects("RangeError", fetch(SITE, { signal: AbortSignal.abort(reason) })), reason);
  },
  "classes have tags": async () => {
    const controller = new AbortController();
    const plain = [Blob, EventTarget, FormData, Headers, ReadableStream, Response, TextDecoder, TextEncoder];
    const others = [post(""), new URL(SITE), new URLSearchParams(), new File([], "a"), new Event("a"), crypto];
    for (const object of [...plain.map((Class) => new Class()), ...others, controller, controller.signal]) {
      equal(object[Symbol.toStringTag], object.constructor.name);
    }
  },
};
