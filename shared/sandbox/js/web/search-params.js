import { host } from "../host.js";
import { EntryList, entriesOf, replace, retain } from "./entry-list.js";
import { byName, isObject, pairsOf, tag, wellFormed } from "./idl.js";

/**
 * Registers `onChange`, which is called after each change through the public methods.
 * @type {(params: URLSearchParams, onChange: () => void) => void}
 */
export let watch;

/**
 * Replaces all entries without calling `onChange`.
 * @param {URLSearchParams} params
 * @param {string} query with or without its "?"
 */
export function reset(params, query) {
  const entries = entriesOf(params);
  entries.length = 0;
  for (const entry of host.parseQuery(query.startsWith("?") ? query.slice(1) : query)) entries.push(entry);
}

/**
 * @param {unknown} name
 * @param {unknown} value the value to match, or undefined to match any value
 * @returns {(entry: [string, string]) => boolean}
 */
function matcher(name, value) {
  const key = wellFormed(name);
  const text = value === undefined ? undefined : wellFormed(value);
  return (entry) => entry[0] === key && (text === undefined || entry[1] === text);
}

/** @extends {EntryList<string>} */
export class URLSearchParams extends EntryList {
  /** @type {(() => void) | undefined} */
  #onChange;

  /** @param {unknown} [init] */
  constructor(init) {
    super();
    if (!isObject(init)) reset(this, `${init ?? ""}`);
    else for (const [name, value] of pairsOf(init)) entriesOf(this).push([wellFormed(name), wellFormed(value)]);
  }

  get size() {
    return entriesOf(this).length;
  }

  /**
   * @param {unknown} name
   * @param {unknown} value
   */
  append(name, value) {
    entriesOf(this).push([wellFormed(name), wellFormed(value)]);
    this.#onChange?.();
  }

  /**
   * @param {unknown} name
   * @param {unknown} value
   */
  set(name, value) {
    replace(entriesOf(this), [wellFormed(name), wellFormed(value)]);
    this.#onChange?.();
  }

  /**
   * @param {unknown} name
   * @param {unknown} [value]
   */
  has(name, value) {
    return entriesOf(this).some(matcher(name, value));
  }

  /**
   * @param {unknown} name
   * @param {unknown} [value]
   */
  delete(name, value) {
    const matches = matcher(name, value);
    retain(entriesOf(this), (entry) => !matches(entry));
    this.#onChange?.();
  }

  sort() {
    entriesOf(this).sort(byName);
    this.#onChange?.();
  }

  toString() {
    return entriesOf(this)
      .map(([name, value]) => `${host.escapeQuery(name)}=${host.escapeQuery(value)}`)
      .join("&");
  }

  static {
    watch = (params, onChange) => {
      params.#onChange = onChange;
    };
  }
}

tag(URLSearchParams);
