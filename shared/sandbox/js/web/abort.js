// AbortController and AbortSignal.
import { startTimer } from "../operations.js";
import { Event, EventTarget } from "./events.js";
import { INTERNAL, requireInternal, tag } from "./idl.js";

/** @type {(signal: AbortSignal, reason: unknown) => void} */
let abort;

export class AbortSignal extends EventTarget {
  /** @type {unknown} The reason is undefined exactly until the signal aborts. */
  #reason;
  /** @type {AbortSignal[]} The signals that `any` has derived from this signal. */
  #followers = [];
  /** @type {((event: Event) => unknown) | null} */
  #onabort = null;

  /** @param {symbol} key */
  constructor(key) {
    requireInternal(key);
    super();
  }

  /** @param {unknown} [reason] */
  static abort(reason) {
    const signal = new AbortSignal(INTERNAL);
    abort(signal, reason);
    return signal;
  }

  /** @param {number} milliseconds */
  static timeout(milliseconds) {
    const delay = Math.trunc(milliseconds);
    if (!(delay >= 0 && delay <= Number.MAX_SAFE_INTEGER)) {
      throw new TypeError("A timeout must be a finite number of milliseconds that is not negative");
    }
    const signal = new AbortSignal(INTERNAL);
    startTimer(delay, () => abort(signal, new DOMException("The operation timed out", "TimeoutError")));
    return signal;
  }

  /** @param {Iterable<AbortSignal>} signals */
  static any(signals) {
    const sources = [...signals];
    if (!sources.every((source) => source instanceof AbortSignal)) throw new TypeError("Expected AbortSignals");
    const signal = new AbortSignal(INTERNAL);
    signal.#reason = sources.find((source) => source.aborted)?.reason;
    if (!signal.aborted) for (const source of sources) source.#followers.push(signal);
    return signal;
  }

  get aborted() {
    return this.#reason !== undefined;
  }

  get reason() {
    return this.#reason;
  }

  get onabort() {
    return this.#onabort;
  }

  set onabort(handler) {
    this.#onabort = typeof handler === "function" ? handler : null;
    if (this.#onabort) this.addEventListener("abort", this.#callOnabort);
    else this.removeEventListener("abort", this.#callOnabort);
  }

  throwIfAborted() {
    if (this.aborted) throw this.#reason;
  }

  /** @param {Event} event */
  #callOnabort(event) {
    this.#onabort?.(event);
  }

  static {
    abort = (signal, reason = new DOMException("This operation was aborted", "AbortError")) => {
      // All followers are marked before any listener runs. The loop also visits the signals that it adds.
      const affected = new Set([signal]);
      for (const target of affected) {
        if (target.aborted) affected.delete(target);
        else target.#reason = reason;
        for (const follower of target.#followers.splice(0)) affected.add(follower);
      }
      for (const target of affected) target.dispatchEvent(new Event("abort"));
    };
  }
}

export class AbortController {
  #signal = new AbortSignal(INTERNAL);

  get signal() {
    return this.#signal;
  }

  /** @param {unknown} [reason] */
  abort(reason) {
    abort(this.#signal, reason);
  }
}

tag(AbortController, AbortSignal);
