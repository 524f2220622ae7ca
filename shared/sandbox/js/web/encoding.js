// TextEncoder and TextDecoder, for UTF-8.
import { host } from "../host.js";
import { concat, requireBytes } from "./bytes.js";
import { tag, withoutBom } from "./idl.js";

const LABELS = ["utf-8", "utf8", "unicode-1-1-utf-8", "unicode11utf8", "unicode20utf8", "x-unicode20utf8"];
const NO_BYTES = new Uint8Array();

/**
 * Returns the length of `bytes` without an incomplete character at the end.
 * @param {Uint8Array} bytes
 */
function wholeLength(bytes) {
  for (let present = 1; present <= 3 && present <= bytes.length; present++) {
    // The leading ones of a character's first byte count its bytes. Each later byte has exactly one.
    const ones = Math.clz32(~bytes[bytes.length - present] << 24);
    if (ones !== 1) return ones > present && ones <= 4 ? bytes.length - present : bytes.length;
  }
  return bytes.length;
}

export class TextEncoder {
  get encoding() {
    return "utf-8";
  }

  /** @param {unknown} [text] */
  encode(text = "") {
    return host.encodeUtf8(`${text}`);
  }

  /**
   * @param {unknown} text
   * @param {Uint8Array} destination
   */
  encodeInto(text, destination) {
    if (!(destination instanceof Uint8Array)) throw new TypeError("The destination must be a Uint8Array");
    const room = destination.length;
    const cut = host.encodeUtf8(`${text}`.slice(0, room)).subarray(0, room);
    const bytes = cut.subarray(0, wholeLength(cut));
    destination.set(bytes);
    return { read: host.decodeUtf8(bytes, false).length, written: bytes.length };
  }
}

export class TextDecoder {
  #fatal;
  #ignoreBOM;
  /** The start of a character that the next piece of the stream will finish. */
  #pending = NO_BYTES;
  #atStart = true;

  /**
   * @param {unknown} [label]
   * @param {{ fatal?: boolean, ignoreBOM?: boolean } | null} [options]
   */
  constructor(label = "utf-8", options = null) {
    if (!LABELS.includes(`${label}`.trim().toLowerCase())) {
      throw new RangeError(`The "${label}" encoding is not supported; only UTF-8 is`);
    }
    this.#fatal = Boolean(options?.fatal);
    this.#ignoreBOM = Boolean(options?.ignoreBOM);
  }

  get encoding() {
    return "utf-8";
  }

  get fatal() {
    return this.#fatal;
  }

  get ignoreBOM() {
    return this.#ignoreBOM;
  }

  /**
   * @param {unknown} [input]
   * @param {{ stream?: boolean } | null} [options]
   */
  decode(input = NO_BYTES, options = null) {
    const piece = requireBytes(input);
    const bytes = this.#pending.length > 0 ? concat([this.#pending, piece]) : piece;
    const end = options?.stream ? wholeLength(bytes) : bytes.length;
    const text = host.decodeUtf8(bytes.subarray(0, end), this.#fatal);
    const atStart = this.#atStart;
    this.#pending = bytes.slice(end);
    this.#atStart = !options?.stream || (atStart && end === 0);
    if (text === undefined) throw new TypeError("The data is not valid UTF-8");
    return atStart && !this.#ignoreBOM ? withoutBom(text) : text;
  }
}

tag(TextEncoder, TextDecoder);
