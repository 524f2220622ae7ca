// Event and EventTarget. Targets form no tree, so nothing captures or bubbles.
import { host } from "../host.js";
import { isObject, tag } from "./idl.js";

/** @typedef {((event: Event) => unknown) | { handleEvent(event: Event): unknown }} Callback */
/** @typedef {{ capture?: boolean, once?: boolean, signal?: import("./abort.js").AbortSignal }} Options */
/** @typedef {{ type: string, callback: Callback, capture: boolean, once: boolean }} Listener */
/** @typedef {{ target: EventTarget | null, active: boolean, stopped: boolean }} Dispatch */

/** @type {(event: Event) => Dispatch} */
let dispatchOf;

/** @param {Options | boolean | null | undefined} options */
const optionsOf = (options) => /** @type {Options} */ (isObject(options) ? options : { capture: options });

export class Event {
  #type;
  #bubbles;
  #cancelable;
  #defaultPrevented = false;
  /** @type {Dispatch} */
  #dispatch = { target: null, active: false, stopped: false };

  /**
   * @param {string} type
   * @param {{ bubbles?: boolean, cancelable?: boolean } | null} [init]
   */
  constructor(type, init) {
    if (arguments.length === 0) throw new TypeError("An event needs a type");
    this.#type = `${type}`;
    this.#bubbles = Boolean(init?.bubbles);
    this.#cancelable = Boolean(init?.cancelable);
  }

  get type() {
    return this.#type;
  }

  get bubbles() {
    return this.#bubbles;
  }

  get cancelable() {
    return this.#cancelable;
  }

  get defaultPrevented() {
    return this.#defaultPrevented;
  }

  get target() {
    return this.#dispatch.target;
  }

  get currentTarget() {
    return this.#dispatch.active ? this.#dispatch.target : null;
  }

  preventDefault() {
    this.#defaultPrevented = this.#cancelable;
  }

  /** Does nothing, because an event never propagates to another target. */
  stopPropagation() {}

  stopImmediatePropagation() {
    this.#dispatch.stopped = true;
  }

  static {
    dispatchOf = (event) => event.#dispatch;
  }
}

export class EventTarget {
  /** @type {Set<Listener>} */
  #listeners = new Set();

  /**
   * @param {string} type
   * @param {Callback | null} callback
   * @param {Options | boolean} [options]
   */
  addEventListener(type, callback, options) {
    if (callback === null || callback === undefined) return;
    if (!isObject(callback)) throw new TypeError("A listener must be a function or an object");
    const { capture, once, signal } = optionsOf(options);
    if (signal?.aborted || this.#find(type, callback, capture)) return;
    const listener = { type: `${type}`, callback, capture: Boolean(capture), once: Boolean(once) };
    this.#listeners.add(listener);
    signal?.addEventListener("abort", () => this.#listeners.delete(listener));
  }

  /**
   * @param {string} type
   * @param {Callback | null} callback
   * @param {Options | boolean} [options]
   */
  removeEventListener(type, callback, options) {
    const listener = this.#find(type, callback, optionsOf(options).capture);
    if (listener) this.#listeners.delete(listener);
  }

  /** @param {Event} event */
  dispatchEvent(event) {
    if (!(event instanceof Event)) throw new TypeError("Only an Event can be dispatched");
    const dispatch = dispatchOf(event);
    if (dispatch.active) throw new DOMException("The event is already being dispatched", "InvalidStateError");
    dispatch.target = this;
    dispatch.active = true;
    for (const listener of [...this.#listeners]) {
      if (dispatch.stopped) break;
      if (listener.type === event.type && this.#listeners.has(listener)) this.#call(listener, event);
    }
    dispatch.active = false;
    dispatch.stopped = false;
    return !event.defaultPrevented;
  }

  /**
   * @param {Listener} listener
   * @param {Event} event
   */
  #call(listener, event) {
    const { callback, once } = listener;
    if (once) this.#listeners.delete(listener);
    try {
      if (typeof callback === "function") callback.call(this, event);
      else callback.handleEvent(event);
    } catch (error) {
      // As in a browser, the other listeners still run, and the dispatcher does not see the error.
      const { console } = /** @type {typeof import("./console.js")} */ (host.load("web/console.js"));
      console.error("An event listener threw", error);
    }
  }

  /**
   * @param {string} type
   * @param {Callback | null} callback
   * @param {boolean | undefined} capture
   */
  #find(type, callback, capture) {
    return this.#listeners
      .values()
      .find((other) => other.callback === callback && other.type === `${type}` && other.capture === Boolean(capture));
  }
}

tag(Event, EventTarget);
