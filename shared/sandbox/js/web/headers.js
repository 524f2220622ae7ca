import { Pairs, byName, pairsOf, tag } from "./idl.js";

const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;
const FORBIDDEN_IN_VALUE = /[\0\r\n\u0100-\uffff]/;

/** @param {string} text */
export const isToken = (text) => TOKEN.test(text);

/** @param {unknown} name */
function checkName(name) {
  const text = `${name}`;
  if (!isToken(text)) throw new TypeError(`Invalid header name ${JSON.stringify(text)}`);
  return text.toLowerCase();
}

/**
 * @param {string} name
 * @param {unknown} value
 */
function checkValue(name, value) {
  let text = `${value}`;
  // `trim()` would remove more than HTTP's four kinds of white space.
  let start = 0;
  let end = text.length;
  while (start < end && " \t\r\n".includes(text[start])) start++;
  while (start < end && " \t\r\n".includes(text[end - 1])) end--;
  text = text.slice(start, end);
  // The value may be a secret, so the message leaves it out.
  if (FORBIDDEN_IN_VALUE.test(text)) throw new TypeError(`Invalid character in the value of header "${name}"`);
  return text;
}

/**
 * Returns immutable headers. `lines` alternates between names and values, which must already be valid.
 * @type {(lines: string) => Headers}
 */
export let frozenHeaders;

/** @type {(headers: Headers) => boolean} */
export let isFrozen;

/**
 * Returns the name-value pairs, unsorted.
 * @type {(headers: Headers) => [string, string][]}
 */
export let listHeaders;

/** @extends {Pairs<string>} */
export class Headers extends Pairs {
  /** @type {Map<string, string>} every header, with repeats joined */
  #values = new Map();
  /** @type {string[]} the values of Set-Cookie, which cannot be told apart once joined */
  #cookies = [];
  #frozen = false;

  /** @param {unknown} [init] */
  constructor(init) {
    super();
    if (init !== undefined) for (const pair of pairsOf(init)) this.append(pair[0], pair[1]);
  }

  /**
   * @param {unknown} name
   * @param {unknown} value
   */
  append(name, value) {
    const key = this.#changeable(name);
    this.#add(key, checkValue(key, value));
  }

  /**
   * @param {unknown} name
   * @param {unknown} value
   */
  set(name, value) {
    const key = this.#changeable(name);
    const text = checkValue(key, value);
    this.#remove(key);
    this.#add(key, text);
  }

  /** @param {unknown} name */
  delete(name) {
    this.#remove(this.#changeable(name));
  }

  /** @param {unknown} name */
  get(name) {
    return this.#values.get(checkName(name)) ?? null;
  }

  /** @param {unknown} name */
  has(name) {
    return this.#values.has(checkName(name));
  }

  getSetCookie() {
    return [...this.#cookies];
  }

  entries() {
    return listHeaders(this).sort(byName).values();
  }

  /** @param {unknown} name */
  #changeable(name) {
    if (this.#frozen) throw new TypeError("These headers are immutable");
    return checkName(name);
  }

  /**
   * @param {string} key
   * @param {string} value
   */
  #add(key, value) {
    const earlier = this.#values.get(key);
    this.#values.set(key, earlier === undefined ? value : earlier + (key === "cookie" ? "; " : ", ") + value);
    if (key === "set-cookie") this.#cookies.push(value);
  }

  /** @param {string} key */
  #remove(key) {
    this.#values.delete(key);
    if (key === "set-cookie") this.#cookies = [];
  }

  static {
    frozenHeaders = (text) => {
      const headers = new Headers();
      const lines = text.split("\n");
      for (let index = 1; index < lines.length; index += 2) headers.#add(lines[index - 1], lines[index]);
      headers.#frozen = true;
      return headers;
    };
    isFrozen = (headers) => headers.#frozen;
    listHeaders = (headers) => {
      const pairs = [...headers.#values];
      if (headers.#cookies.length < 2) return pairs;
      const others = pairs.filter(([name]) => name !== "set-cookie");
      for (const cookie of headers.#cookies) others.push(["set-cookie", cookie]);
      return others;
    };
  }
}

tag(Headers);
