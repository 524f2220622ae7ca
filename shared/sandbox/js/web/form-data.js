import { Blob, File } from "./blob.js";
import { EntryList, entriesOf, replace, retain } from "./entry-list.js";
import { tag, wellFormed } from "./idl.js";

/**
 * @param {unknown} name
 * @param {unknown} value
 * @param {string} [filename]
 * @returns {[string, string | File]}
 */
function toEntry(name, value, filename) {
  if (!(value instanceof Blob)) {
    if (filename !== undefined) throw new TypeError("Only a Blob can be given a file name");
    return [wellFormed(name), wellFormed(value)];
  }
  const keep = value instanceof File && filename === undefined;
  // The blob serves as the options, which passes on its type and, if it is a file, its modification time.
  return [wellFormed(name), keep ? value : new File([value], filename ?? "blob", value)];
}

/** @extends {EntryList<string | File>} */
export class FormData extends EntryList {
  /**
   * @param {unknown} name
   * @param {unknown} value
   * @param {string} [filename]
   */
  append(name, value, filename) {
    entriesOf(this).push(toEntry(name, value, filename));
  }

  /**
   * @param {unknown} name
   * @param {unknown} value
   * @param {string} [filename]
   */
  set(name, value, filename) {
    replace(entriesOf(this), toEntry(name, value, filename));
  }

  /** @param {unknown} name */
  has(name) {
    return this.get(name) !== null;
  }

  /** @param {unknown} name */
  delete(name) {
    const key = wellFormed(name);
    retain(entriesOf(this), (entry) => entry[0] !== key);
  }
}

tag(FormData);
