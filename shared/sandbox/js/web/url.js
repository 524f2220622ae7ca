import { host } from "../host.js";
import { tag } from "./idl.js";

/** @import { UrlPart } from "./natives.js" */

/** @type {UrlPart[]} */
const PARTS = ["origin", "protocol", "username", "password", "host", "hostname", "port", "pathname", "search", "hash"];

const searchParams = () => /** @type {typeof import("./search-params.js")} */ (host.load("web/search-params.js"));

/**
 * @param {unknown} input
 * @param {unknown} [base]
 */
const parse = (input, base) => (base === undefined ? host.parseUrl(`${input}`) : host.parseUrl(`${input}`, `${base}`));

/**
 * @param {unknown} input
 * @param {unknown} [base]
 */
function parseOrThrow(input, base) {
  const href = parse(input, base);
  if (href === undefined) throw new TypeError(`Invalid URL: ${input}`);
  return href;
}

export class URL {
  #href;
  /** @type {import("./search-params.js").URLSearchParams | undefined} */
  #params;
  /** Whether `#href` lags behind `#params`. Catching up on each change would make a loop of appends quadratic. */
  #stale = false;

  /**
   * @param {unknown} input
   * @param {unknown} [base]
   */
  constructor(input, base) {
    this.#href = parseOrThrow(input, base);
  }

  /**
   * @param {unknown} input
   * @param {unknown} [base]
   */
  static canParse(input, base) {
    return parse(input, base) !== undefined;
  }

  /**
   * @param {unknown} input
   * @param {unknown} [base]
   */
  static parse(input, base) {
    const href = parse(input, base);
    return href === undefined ? null : new URL(href);
  }

  get href() {
    return this.#current();
  }

  set href(value) {
    this.#href = parseOrThrow(value);
    this.#stale = false;
    this.#resetParams();
  }

  get searchParams() {
    if (!this.#params) {
      const { URLSearchParams, watch } = searchParams();
      this.#params = new URLSearchParams(this.#get("search"));
      watch(this.#params, () => (this.#stale = true));
    }
    return this.#params;
  }

  toString() {
    return this.#current();
  }

  toJSON() {
    return this.#current();
  }

  #current() {
    if (this.#stale) {
      this.#stale = false;
      this.#set("search", `${this.#params}`);
    }
    return this.#href;
  }

  /** @param {UrlPart} part */
  #get(part) {
    return host.urlPart(this.#current(), part) ?? "";
  }

  /**
   * @param {UrlPart} part
   * @param {string} value The value is ignored if it is invalid for the part.
   */
  #set(part, value) {
    this.#href = host.withUrlPart(this.#current(), part, value) ?? this.#href;
  }

  #resetParams() {
    if (this.#params) searchParams().reset(this.#params, this.#get("search"));
  }

  static {
    for (const part of PARTS) {
      /** @type {ThisType<URL> & PropertyDescriptor} */
      const accessors = {
        get() {
          return this.#get(part);
        },
        set(value) {
          this.#set(part, `${value}`);
          if (part === "search") this.#resetParams();
        },
        configurable: true,
      };
      if (part === "origin") delete accessors.set;
      Object.defineProperty(this.prototype, part, accessors);
    }
  }
}

tag(URL);
