// Blob and File.
import { host } from "../host.js";
import { concat } from "./bytes.js";
import { isObject, tag, viewOf, wellFormed, withoutBom } from "./idl.js";

/**
 * Returns the blob's own bytes, which the caller must not change.
 * @type {(blob: Blob) => Uint8Array}
 */
export let blobBytes;

export class Blob {
  #bytes;
  #type;

  /**
   * @param {Iterable<unknown>} [parts]
   * @param {{ type?: string } | null} [options]
   */
  constructor(parts = [], options = null) {
    if (!isObject(parts)) throw new TypeError("A blob's parts must be a list");
    this.#bytes = concat(
      [...parts].map((part) => (part instanceof Blob ? part.#bytes : (viewOf(part) ?? host.encodeUtf8(`${part}`)))),
    );
    const type = `${options?.type ?? ""}`;
    this.#type = /[^ -~]/.test(type) ? "" : type.toLowerCase();
  }

  get size() {
    return this.#bytes.length;
  }

  get type() {
    return this.#type;
  }

  /**
   * @param {number} [start]
   * @param {number} [end]
   * @param {string} [type]
   */
  slice(start, end, type) {
    return new Blob([this.#bytes.subarray(start, end)], { type });
  }

  async bytes() {
    return this.#bytes.slice();
  }

  async arrayBuffer() {
    return this.#bytes.slice().buffer;
  }

  async text() {
    return withoutBom(host.decodeUtf8(this.#bytes, false));
  }

  stream() {
    const { toStream } = /** @type {typeof import("./body-stream.js")} */ (host.load("web/body-stream.js"));
    return toStream(this.#bytes.slice());
  }

  static {
    blobBytes = (blob) => blob.#bytes;
  }
}

export class File extends Blob {
  #name;
  #lastModified;

  /**
   * @param {Iterable<unknown>} parts
   * @param {string} name
   * @param {{ type?: string, lastModified?: number } | null} [options]
   */
  constructor(parts, name, options) {
    if (arguments.length < 2) throw new TypeError("A file needs parts and a name");
    super(parts, options);
    this.#name = wellFormed(name);
    this.#lastModified = Math.trunc(options?.lastModified ?? Date.now()) || 0;
  }

  get name() {
    return this.#name;
  }

  get lastModified() {
    return this.#lastModified;
  }
}

tag(Blob, File);
