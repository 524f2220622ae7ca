import { equal, rejects, same, throws } from "../assert.js";

const { subtle } = crypto;
const encode = (text) => new TextEncoder().encode(text);
const hex = (buffer) => Array.from(new Uint8Array(buffer), (byte) => byte.toString(16).padStart(2, "0")).join("");
const keyFor = (hash, usages) => subtle.importKey("raw", encode("key"), { name: "HMAC", hash }, false, usages);

// Each row has a hash's name, its length, and the start of the digest and of the HMAC of "stepwell" according to
// OpenSSL.
const HASHES = [
  ["SHA-1", 20, "e8d992a60e0468e776324629fd018bb8", "d92a2c80641fb698eaf349a2276e696d"],
  ["SHA-256", 32, "73434bfe4a14f77eb6e70c3b1d8c434f", "0936d489854f62c7dfcb7880fa7023c2"],
  ["SHA-384", 48, "428e2ac2ca2a3e65c40b7730957f093e", "406fae98a771f1c07a038af4bccc74cc"],
  ["SHA-512", 64, "78a61ee10fee0fa9b7b3a408b57d3563", "35b4b09d37ab814b4ae2e4638a408031"],
];

export default {
  "digests and HMACs are right": async () => {
    for (const [name, length, digest, hmac] of HASHES) {
      const hashed = await subtle.digest(name.toLowerCase(), encode("-stepwell").subarray(1));
      const signed = await subtle.sign("HMAC", await keyFor({ name }, ["sign"]), encode("stepwell").buffer);
      equal([hashed.byteLength, hex(hashed).slice(0, 32), hex(signed).slice(0, 32)], [length, digest, hmac]);
    }
  },
  "only the exact signature verifies": async () => {
    const key = await keyFor("SHA-256", ["sign", "verify"]);
    const good = new Uint8Array(await subtle.sign({ name: "HMAC" }, key, encode("a")));
    const signatures = [good, good.with(31, good[31] ^ 1), good.slice(0, 31), Uint8Array.of(...good, 0)];
    const results = signatures.map((signature) => subtle.verify("HMAC", key, signature, encode("a")));
    equal(await Promise.all(results), [true, false, false, false]);
    equal([key.type, key.algorithm.hash.name, key.algorithm.length, key.extractable], ["secret", "SHA-256", 24, false]);
  },
  "misuse is refused": async () => {
    await rejects("NotSupportedError", subtle.digest("MD5", encode("a")));
    await rejects("TypeError", subtle.digest("SHA-1", "a"));
    await rejects("TypeError", keyFor(undefined, ["sign"]));
    for (const usages of [[], ["encrypt"]]) await rejects("SyntaxError", keyFor("SHA-1", usages));
    await rejects("InvalidAccessError", subtle.sign("HMAC", await keyFor("SHA-1", ["verify"]), encode("a")));
  },
  "random values fill just the view": async () => {
    const words = new Uint32Array(10);
    const view = words.subarray(1, 9);
    same(crypto.getRandomValues(view), view);
    equal([words[0], words[9], view.slice(4).some(Boolean)], [0, 0, true]);
    throws("TypeMismatchError", () => crypto.getRandomValues(new Float64Array(1)));
    throws("QuotaExceededError", () => crypto.getRandomValues(new Uint8Array(65537)));
  },
  "UUIDs are of version 4 and differ": async () => {
    const ids = new Set(Array.from({ length: 20 }, () => crypto.randomUUID()));
    const valid = /^[\da-f]{8}-[\da-f]{4}-4[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}$/;
    equal([...ids].filter((id) => valid.test(id)).length, 20);
  },
};
