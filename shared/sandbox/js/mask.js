// Masks secrets in text that is about to be truncated. Afterwards, a secret that was cut could not be recognized.
import { host } from "./host.js";

/** @param {string} text */
export const mask = (text) => (host.hasSecrets() ? host.mask(text.toWellFormed()) : text);
