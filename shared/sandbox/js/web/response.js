import { host } from "../host.js";
import { Body, copyContent, extract, setContent } from "./body.js";
import { Headers, frozenHeaders, isFrozen } from "./headers.js";
import { INTERNAL, tag } from "./idl.js";

/** @import { Content } from "./body.js" */
/** @import { Head } from "../operations.js" */
/** @typedef {{ status?: number, statusText?: string, headers?: unknown }} ResponseInit */
/** @typedef {"basic" | "default" | "error"} ResponseType */

const REDIRECT_STATUSES = [301, 302, 303, 307, 308];

/** @param {number} status */
export const forbidsBody = (status) => status === 204 || status === 205 || status === 304;

/**
 * @param {number} status
 * @param {string} [statusText]
 * @returns {Head}
 */
const localHead = (status, statusText = "") => ({ status, statusText, url: "", redirected: false, headers: "" });

/**
 * Returns a response with immutable headers. The head must already be valid.
 * @type {(type: ResponseType, head: Head, content: Content | null) => Response}
 */
export let frozenResponse;

export class Response extends Body {
  /** @type {ResponseType} */
  #type = "default";
  /** @type {Head} */
  #head;
  /** @type {Headers | undefined} A frozen response parses its headers from the head on first use. */
  #headers;

  /**
   * @param {unknown} [body]
   * @param {ResponseInit | null} [init]
   */
  constructor(body = null, init = null) {
    super();
    if (body === INTERNAL) {
      this.#head = /** @type {Head} */ (init);
      return;
    }
    const { status = 200, statusText = "", headers } = init ?? {};
    this.#head = localHead(Math.trunc(status), `${statusText}`);
    if (!(this.status >= 200 && this.status <= 599)) throw new RangeError("status must be from 200 to 599");
    if (/[^\t -~\x80-\xff]/.test(this.statusText)) throw new TypeError("Invalid character in statusText");
    this.#headers = new Headers(headers);
    if (body === null) return;
    if (forbidsBody(this.status)) throw new TypeError(`A response with status ${status} cannot have a body`);
    setContent(this, extract(body, this.#headers));
  }

  /**
   * @param {unknown} value
   * @param {ResponseInit | null} [init]
   */
  static json(value, init) {
    const text = JSON.stringify(value);
    if (text === undefined) throw new TypeError("The value cannot be written as JSON");
    const response = new Response(host.encodeUtf8(text), init);
    if (!response.headers.has("content-type")) response.headers.set("content-type", "application/json");
    return response;
  }

  /**
   * @param {unknown} url
   * @param {number} [status]
   */
  static redirect(url, status = 302) {
    const location = host.parseUrl(`${url}`);
    if (location === undefined) throw new TypeError(`Invalid URL: ${url}`);
    if (!REDIRECT_STATUSES.includes(status)) throw new RangeError(`${status} is not a redirect status`);
    return frozenResponse("default", { ...localHead(status), headers: `location\n${location}\n` }, null);
  }

  static error() {
    return frozenResponse("error", localHead(0), null);
  }

  get type() {
    return this.#type;
  }

  get url() {
    return this.#head.url.split("#", 1)[0];
  }

  get redirected() {
    return this.#head.redirected;
  }

  get status() {
    return this.#head.status;
  }

  get statusText() {
    return this.#head.statusText;
  }

  get ok() {
    return this.#head.status >= 200 && this.#head.status <= 299;
  }

  get headers() {
    return (this.#headers ??= frozenHeaders(this.#head.headers));
  }

  clone() {
    const copy = frozenResponse(this.#type, this.#head, copyContent(this));
    if (this.#headers && !isFrozen(this.#headers)) copy.#headers = new Headers(this.#headers);
    return copy;
  }

  static {
    frozenResponse = (type, head, content) => {
      const response = new Response(INTERNAL, head);
      response.#type = type;
      setContent(response, content);
      return response;
    };
  }
}

tag(Response);
