// Implements the body that Request and Response share. A body becomes a stream only when the user asks for a stream.
import { host } from "../host.js";
import { tagOf, viewOf, withoutBom } from "./idl.js";

/** @import { Headers } from "./headers.js" */
/** @import { ReadableStream } from "./streams.js" */
/** @typedef {Omit<import("../operations.js").Exchange, "head">} Download a body that is still arriving */
/** @typedef {Uint8Array | Download | ReadableStream} Content */

const blobs = () => /** @type {typeof import("./blob.js")} */ (host.load("web/blob.js"));
const forms = () => /** @type {typeof import("./form-encoding.js")} */ (host.load("web/form-encoding.js"));
const streams = () => /** @type {typeof import("./body-stream.js")} */ (host.load("web/body-stream.js"));

/**
 * @param {Content | null} content
 * @returns {content is ReadableStream}
 */
const isStream = (content) => content !== null && !(content instanceof Uint8Array) && "getReader" in content;

/**
 * @param {any} body
 * @returns {[content: Content, type?: string]}
 */
function encode(body) {
  if (typeof body === "object") {
    const bytes = viewOf(body);
    if (bytes) return [bytes.slice()];
    switch (tagOf(body)) {
      case "URLSearchParams":
        return [host.encodeUtf8(`${body}`), "application/x-www-form-urlencoded;charset=UTF-8"];
      case "Blob":
      case "File":
        return [blobs().blobBytes(body).slice(), body.type];
      case "FormData":
        return forms().encodeMultipart(body);
    }
    if (Symbol.asyncIterator in body) return [streams().adopt(body)];
  }
  return [host.encodeUtf8(`${body}`), "text/plain;charset=UTF-8"];
}

/**
 * Converts a user's body to content, and sets the content type in `headers` unless it is already set.
 * @param {unknown} body
 * @param {Headers} headers
 */
export function extract(body, headers) {
  const [content, type] = encode(body);
  if (type && !headers.has("content-type")) headers.append("content-type", type);
  return content;
}

/**
 * @param {Content} content
 * @returns {Uint8Array | Promise<Uint8Array>}
 */
export function readWhole(content) {
  if (content instanceof Uint8Array) return content;
  return isStream(content) ? streams().drain(content) : content.readAll();
}

/** @param {Uint8Array} bytes */
const textOf = (bytes) => withoutBom(host.decodeUtf8(bytes, false));

const NO_BYTES = new Uint8Array();

/** @type {(body: Body, content: Content | null) => void} */
export let setContent;

/**
 * Returns the content, and marks the body as used.
 * @type {(body: Body) => Content | null}
 */
export let takeContent;

/**
 * Returns a copy of the content that can be read independently of the body.
 * @type {(body: Body) => Content | null}
 */
export let copyContent;

export class Body {
  /** @type {Content | null} */
  #content = null;
  #taken = false;

  get body() {
    if (this.#content !== null && !isStream(this.#content)) {
      this.#content = this.#taken ? streams().consumedStream() : streams().toStream(this.#content);
    }
    return this.#content;
  }

  get bodyUsed() {
    return this.#taken || (isStream(this.#content) && streams().isDisturbed(this.#content));
  }

  async bytes() {
    return this.#read();
  }

  async arrayBuffer() {
    return (await this.#read()).buffer;
  }

  async text() {
    const read = this.#read();
    return textOf(read instanceof Uint8Array ? read : await read);
  }

  async json() {
    const read = this.#read();
    return JSON.parse(textOf(read instanceof Uint8Array ? read : await read));
  }

  /** @this {Body & { headers: Headers }} */
  async blob() {
    return new (blobs().Blob)([await this.#read()], { type: this.headers.get("content-type") ?? "" });
  }

  /** @this {Body & { headers: Headers }} */
  async formData() {
    return forms().decodeForm(await this.#read(), this.headers.get("content-type") ?? "");
  }

  #read() {
    return readWhole(takeContent(this) ?? new Uint8Array());
  }

  #unread() {
    if (this.bodyUsed || (isStream(this.#content) && this.#content.locked)) {
      throw new TypeError("The body has already been read, or is being read");
    }
    return this.#content;
  }

  static {
    setContent = (body, content) => {
      body.#content = content;
    };
    takeContent = (body) => {
      const content = body.#unread();
      if (content === null) return null;
      body.#taken = true;
      // A body that outlives the read should not keep the bytes in memory.
      if (content instanceof Uint8Array) body.#content = NO_BYTES;
      return content;
    };
    copyContent = (body) => {
      const content = body.#unread();
      if (content instanceof Uint8Array) return content.slice();
      const [own = null, copy = null] = body.body?.tee() ?? [];
      body.#content = own;
      return copy;
    };
  }
}
