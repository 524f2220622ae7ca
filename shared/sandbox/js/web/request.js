import { host } from "../host.js";
import { Body, copyContent, extract, setContent, takeContent } from "./body.js";
import { Headers, isToken } from "./headers.js";
import { tag } from "./idl.js";

/** @import { AbortSignal } from "./abort.js" */
/**
 * @typedef {object} RequestInit
 * @property {string} [method]
 * @property {unknown} [headers]
 * @property {unknown} [body]
 * @property {"follow" | "manual" | "error"} [redirect]
 * @property {AbortSignal | null} [signal]
 */

const CASELESS_METHODS = ["GET", "POST", "PUT", "DELETE", "HEAD", "OPTIONS"];
const FORBIDDEN_METHODS = ["CONNECT", "TRACE", "TRACK"];
const REDIRECT_MODES = ["follow", "manual", "error"];

/** @param {unknown} input */
function checkUrl(input) {
  const url = host.parseUrl(`${input}`);
  if (url === undefined) throw new TypeError(`Invalid URL: ${input}`);
  if (url.includes("@") && (host.urlPart(url, "username") || host.urlPart(url, "password"))) {
    throw new TypeError("A request's URL cannot hold credentials; send an Authorization header");
  }
  return url;
}

/** @param {string} method */
function checkMethod(method) {
  const upper = method.toUpperCase();
  if (CASELESS_METHODS.includes(upper)) return upper;
  if (!isToken(method) || FORBIDDEN_METHODS.includes(upper)) throw new TypeError(`Invalid HTTP method "${method}"`);
  return method;
}

/**
 * Returns the request's signal or null. Unlike `request.signal`, this does not create a missing signal.
 * @type {(request: Request) => AbortSignal | null}
 */
export let signalOf;

export class Request extends Body {
  /** @type {string} */
  #url;
  /** @type {string} */
  #method;
  /** @type {Headers} */
  #headers;
  /** @type {NonNullable<RequestInit["redirect"]>} */
  #redirect;
  /** @type {AbortSignal | null} */
  #signal;

  /**
   * @param {unknown} input a URL or another request
   * @param {RequestInit | null} [init]
   */
  constructor(input, init) {
    super();
    const base = input instanceof Request ? input : undefined;
    const { method, headers, body, redirect, signal } = init ?? {};
    this.#url = base ? base.#url : checkUrl(input);
    this.#method = method === undefined ? (base?.method ?? "GET") : checkMethod(`${method}`);
    this.#headers = new Headers(headers ?? base?.headers);
    this.#redirect = redirect ?? base?.redirect ?? "follow";
    if (!REDIRECT_MODES.includes(this.#redirect)) throw new TypeError(`Invalid redirect mode "${redirect}"`);
    this.#signal = signal === undefined && base ? base.#signal : (signal ?? null);
    if (this.#signal !== null && typeof this.#signal.addEventListener !== "function") {
      throw new TypeError("signal must be an AbortSignal");
    }
    const content = body === undefined || body === null ? base && takeContent(base) : extract(body, this.#headers);
    if (!content) return;
    if (this.#method === "GET" || this.#method === "HEAD") {
      throw new TypeError(`A ${this.#method} request cannot have a body`);
    }
    setContent(this, content);
  }

  get url() {
    return this.#url;
  }

  get method() {
    return this.#method;
  }

  get headers() {
    return this.#headers;
  }

  get redirect() {
    return this.#redirect;
  }

  get signal() {
    if (this.#signal) return this.#signal;
    const { AbortController } = /** @type {typeof import("./abort.js")} */ (host.load("web/abort.js"));
    return (this.#signal = new AbortController().signal);
  }

  clone() {
    const { url, method, headers, redirect } = this;
    const copy = new Request(url, { method, headers, redirect, signal: this.#signal });
    setContent(copy, copyContent(this));
    return copy;
  }

  static {
    signalOf = (request) => request.#signal;
  }
}

tag(Request);
