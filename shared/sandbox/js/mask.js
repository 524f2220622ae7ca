// Hiding secrets in text that is about to be shortened, after which a part of one could not be recognized.
import { host } from "./host.js";

/** Most runs read no secret, and are spared the call. */
let needed = false;

export function beginMasking() {
  needed = true;
}

/** @param {string} text */
export const mask = (text) => (needed ? host.mask(text.toWellFormed()) : text);
