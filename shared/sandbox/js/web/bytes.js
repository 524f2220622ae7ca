// Helpers for byte arrays.
import { viewOf } from "./idl.js";

/**
 * @param {unknown} value
 * @returns {Uint8Array} a view, not a copy
 */
export function requireBytes(value) {
  const bytes = viewOf(value);
  if (!bytes) throw new TypeError("Expected an ArrayBuffer, a typed array or a DataView");
  return bytes;
}

/**
 * @param {Uint8Array[]} pieces
 * @returns {Uint8Array} always a copy
 */
export function concat(pieces) {
  const whole = new Uint8Array(pieces.reduce((length, piece) => length + piece.length, 0));
  let offset = 0;
  for (const piece of pieces) {
    whole.set(piece, offset);
    offset += piece.length;
  }
  return whole;
}

/**
 * @param {Uint8Array} bytes
 * @param {Uint8Array} pattern not empty
 * @param {number} from
 * @returns {number} where the pattern next starts, or -1
 */
export function find(bytes, pattern, from) {
  for (let at = bytes.indexOf(pattern[0], from); at !== -1; at = bytes.indexOf(pattern[0], at + 1)) {
    let matched = 1;
    while (matched < pattern.length && bytes[at + matched] === pattern[matched]) matched++;
    if (matched === pattern.length) return at;
  }
  return -1;
}
