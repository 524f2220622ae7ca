// Implements the ordered list of named values that URLSearchParams and FormData share.
import { Pairs, wellFormed } from "./idl.js";

/**
 * Returns the list's own array, for subclasses to change in place.
 * @type {<Value>(list: EntryList<Value>) => [string, Value][]}
 */
export let entriesOf;

/**
 * Keeps the entries that pass the test.
 * @template Value
 * @param {[string, Value][]} entries
 * @param {(entry: [string, Value]) => boolean} keep
 */
export function retain(entries, keep) {
  let kept = 0;
  for (const entry of entries) if (keep(entry)) entries[kept++] = entry;
  entries.length = kept;
}

/**
 * Replaces the first entry with the same name and removes the rest, or appends the entry if the name is new.
 * @template Value
 * @param {[string, Value][]} entries
 * @param {[string, Value]} entry
 */
export function replace(entries, entry) {
  const first = entries.findIndex(([name]) => name === entry[0]);
  entries[first === -1 ? entries.length : first] = entry;
  retain(entries, (other) => other === entry || other[0] !== entry[0]);
}

/**
 * @template Value
 * @extends {Pairs<Value>}
 */
export class EntryList extends Pairs {
  /** @type {[string, Value][]} */
  #entries = [];

  /** @param {unknown} name */
  get(name) {
    const key = wellFormed(name);
    return this.#entries.find((entry) => entry[0] === key)?.[1] ?? null;
  }

  /** @param {unknown} name */
  getAll(name) {
    const key = wellFormed(name);
    return this.#entries.filter((entry) => entry[0] === key).map((entry) => entry[1]);
  }

  /** @returns {IterableIterator<[string, Value]>} */
  *entries() {
    for (const [name, value] of this.#entries) yield [name, value];
  }

  static {
    entriesOf = (list) => list.#entries;
  }
}
