// Random values, digests and HMAC.
import { host } from "../host.js";
import { requireBytes } from "./bytes.js";
import { INTERNAL, isObject, requireInternal, tag, tagOf } from "./idl.js";

const HASHES = ["SHA-1", "SHA-256", "SHA-384", "SHA-512"];
const MAX_RANDOM_BYTES = 65536;

/**
 * @param {unknown} algorithm a name, or an object that has one
 * @param {string[]} supported
 */
function nameOf(algorithm, supported) {
  const rawName = isObject(algorithm) ? algorithm.name : algorithm;
  if (rawName === undefined) throw new TypeError("An algorithm's name is missing");
  const name = `${rawName}`.toUpperCase();
  if (supported.includes(name)) return name;
  throw new DOMException(`"${rawName}" is not supported here; use ${supported.join(", ")}`, "NotSupportedError");
}

/** @type {(algorithm: unknown, key: CryptoKey, usage: string, data: unknown) => ArrayBuffer} */
let authenticate;

class CryptoKey {
  #secret;
  #hash;
  #extractable;
  #usages;

  /**
   * @param {symbol} key
   * @param {Uint8Array} secret
   * @param {string} hash
   * @param {boolean} extractable
   * @param {string[]} usages
   */
  constructor(key, secret, hash, extractable, usages) {
    requireInternal(key);
    this.#secret = secret;
    this.#hash = hash;
    this.#extractable = extractable;
    this.#usages = usages;
  }

  get type() {
    return "secret";
  }

  get algorithm() {
    return { name: "HMAC", hash: { name: this.#hash }, length: this.#secret.length * 8 };
  }

  get extractable() {
    return this.#extractable;
  }

  get usages() {
    return [...this.#usages];
  }

  static {
    authenticate = (algorithm, key, usage, data) => {
      nameOf(algorithm, ["HMAC"]);
      if (!(key instanceof CryptoKey)) throw new TypeError("Expected a CryptoKey");
      if (!key.#usages.includes(usage)) throw new DOMException(`The key may not ${usage}`, "InvalidAccessError");
      return host.hash(key.#hash, requireBytes(data), key.#secret);
    };
  }
}

class SubtleCrypto {
  /**
   * @param {unknown} algorithm
   * @param {unknown} data
   */
  async digest(algorithm, data) {
    return host.hash(nameOf(algorithm, HASHES), requireBytes(data));
  }

  /**
   * @param {string} format
   * @param {unknown} keyData
   * @param {{ name: string, hash: unknown }} algorithm
   * @param {boolean} extractable
   * @param {Iterable<string>} keyUsages
   */
  async importKey(format, keyData, algorithm, extractable, keyUsages) {
    nameOf(algorithm, ["HMAC"]);
    const hash = nameOf(algorithm.hash, HASHES);
    if (format !== "raw") throw new DOMException('Only "raw" keys are supported', "NotSupportedError");
    const secret = requireBytes(keyData).slice();
    if (secret.length === 0) throw new DOMException("A key cannot be empty", "DataError");
    const usages = [...new Set(keyUsages)];
    if (usages.length === 0 || usages.some((usage) => usage !== "sign" && usage !== "verify")) {
      throw new DOMException('An HMAC key\'s usages are "sign", "verify" or both', "SyntaxError");
    }
    return new CryptoKey(INTERNAL, secret, hash, Boolean(extractable), usages);
  }

  /**
   * @param {unknown} algorithm
   * @param {CryptoKey} key
   * @param {unknown} data
   */
  async sign(algorithm, key, data) {
    return authenticate(algorithm, key, "sign", data);
  }

  /**
   * @param {unknown} algorithm
   * @param {CryptoKey} key
   * @param {unknown} signature
   * @param {unknown} data
   */
  async verify(algorithm, key, signature, data) {
    const expected = new Uint8Array(authenticate(algorithm, key, "verify", data));
    const actual = requireBytes(signature);
    // There is no early exit, because the time taken must not reveal how much of a signature was right.
    const difference = expected.reduce((bits, byte, index) => bits | (byte ^ actual[index]), 0);
    return actual.length === expected.length && difference === 0;
  }
}

class Crypto {
  #subtle = new SubtleCrypto();

  get subtle() {
    return this.#subtle;
  }

  /** @param {ArrayBufferView} array */
  getRandomValues(array) {
    if (!ArrayBuffer.isView(array) || !/int/i.test(tagOf(array))) {
      throw new DOMException("Expected a typed array of integers", "TypeMismatchError");
    }
    const bytes = requireBytes(array);
    if (bytes.length > MAX_RANDOM_BYTES) {
      throw new DOMException(`At most ${MAX_RANDOM_BYTES} bytes can be filled at once`, "QuotaExceededError");
    }
    bytes.set(host.randomBytes(bytes.length));
    return array;
  }

  randomUUID() {
    const bytes = host.randomBytes(16);
    // These bits mark the UUID as version 4, variant 1.
    bytes[6] = 0x40 | (bytes[6] & 0x0f);
    bytes[8] = 0x80 | (bytes[8] & 0x3f);
    return bytes.toHex().replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  }
}

tag(Crypto, CryptoKey, SubtleCrypto);

export const crypto = new Crypto();
