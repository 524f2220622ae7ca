// Hiding secrets in text that is about to be shortened, after which a part of one could not be recognized.
import { host } from "./host.js";

/** @param {string} text */
export const mask = (text) => (host.hasSecrets() ? host.mask(text.toWellFormed()) : text);
