import { equal, throws } from "../assert.js";

const encode = (text) => new TextEncoder().encode(text);

export default {
  "text becomes UTF-8": async () => {
    equal([encode(), encode("a\0é😀")], [[], [97, 0, 0xc3, 0xa9, 0xf0, 0x9f, 0x98, 0x80]]);
    equal(encode("\udc00\ud800a\ud7ff\ud800"), encode("\ufffd\ufffda\ud7ff\ufffd"));
  },
  "encodeInto writes whole characters": async () => {
    const into = (size) => Object.values(new TextEncoder().encodeInto("a😀é", new Uint8Array(size)));
    equal([0, 2, 4, 5, 6, 9].map(into), [[0, 0], [1, 1], [1, 1], [3, 5], [3, 5], [4, 7]]);
    const bytes = new Uint8Array(3);
    new TextEncoder().encodeInto("éé", bytes);
    equal(bytes, [0xc3, 0xa9, 0]);
  },
  "a stream can be cut anywhere": async () => {
    const bytes = Uint8Array.of(...encode("\ufeffaé€😀\ufeff"), 0xff, 0xe0, 0x80, 0xf0, 0x9f);
    const decoder = new TextDecoder();
    for (let size = 1; size <= bytes.length; size++) {
      let text = "";
      for (let at = 0; at < bytes.length; at += size) {
        text += decoder.decode(bytes.subarray(at, at + size), { stream: true });
      }
      equal(text + decoder.decode(), "aé€😀\ufeff\ufffd\ufffd\ufffd\ufffd");
    }
  },
  "options and labels": async () => {
    equal(new TextDecoder(" UTF8 ", { ignoreBOM: true }).decode(encode("\ufeffa").buffer), "\ufeffa");
    const strict = new TextDecoder("utf-8", { fatal: true });
    equal(strict.decode(Uint8Array.of(97, 0xc3), { stream: true }), "a");
    throws("TypeError", () => strict.decode());
    equal(strict.decode(Uint8Array.of(98)), "b");
    throws("TypeError", () => strict.decode("text"));
    throws("RangeError", () => new TextDecoder("no such encoding"));
  },
};
