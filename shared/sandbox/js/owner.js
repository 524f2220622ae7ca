// Tracks the owner of the running code: either the workflow, or one attempt of a step.
//
// The engine runs one owner's code at a time, until no promise job is left. That is not enough when steps share a
// promise, such as a cached token: one step's code would continue under the other's name, and the effect intents of its
// requests would be recorded for the wrong step. So a promise reaction that a step registers is deferred until the
// engine runs that step again.
import { host } from "./host.js";

/** The owner of code outside steps. Any other owner is the handle of an attempt. */
export const WORKFLOW = 0;
let current = WORKFLOW;

/** @param {number} owner */
export function setOwner(owner) {
  current = owner;
}

/** @type {(() => void)[]} */
let deferred = [];
let nextDeferred = 0;

/**
 * Runs the oldest deferred reaction on behalf of its owner.
 * @param {number} owner of the oldest deferred reaction
 */
export function resume(owner) {
  current = owner;
  const reaction = deferred[nextDeferred++];
  if (nextDeferred === deferred.length) {
    deferred = [];
    nextDeferred = 0;
  }
  reaction();
}

const NativePromise = Promise;
const nativeThen = Promise.prototype.then;

/**
 * Wraps a reaction so that it runs only while `owner` is the current owner.
 * @param {number} owner
 * @param {(value: unknown) => unknown} reaction
 * @returns {(value: unknown) => unknown}
 */
const ownedBy = (owner, reaction) => (value) => {
  if (current === owner) return reaction(value);
  return new NativePromise((resolve) => {
    deferred.push(() => resolve(NativePromise.try(reaction, value)));
    host.defer(owner);
  });
};

/** @param {unknown} value */
const pass = (value) => value;
/** @param {unknown} error */
const rethrow = (error) => {
  throw error;
};

/**
 * @this {Promise<unknown>}
 * @param {any} fulfilled
 * @param {any} rejected
 */
function then(fulfilled, rejected) {
  if (current === WORKFLOW) return nativeThen.call(this, fulfilled, rejected);
  return nativeThen.call(
    this,
    ownedBy(current, typeof fulfilled === "function" ? fulfilled : pass),
    ownedBy(current, typeof rejected === "function" ? rejected : rethrow),
  );
}

// `await` bypasses `then` for a promise whose constructor is Promise itself, so steps see a stand-in constructor.
/** @param {ConstructorParameters<PromiseConstructor>[0]} executor */
function StandIn(executor) {
  return new NativePromise(executor);
}
Object.setPrototypeOf(StandIn, Promise);
Object.defineProperties(StandIn, {
  name: { value: "Promise" },
  prototype: { value: Promise.prototype },
  [Symbol.species]: { value: Promise },
});

Object.defineProperties(Promise.prototype, {
  then: { value: then },
  constructor: {
    get: () => (current === WORKFLOW ? NativePromise : StandIn),
    set(/** @type {unknown} */ value) {
      Object.defineProperty(this, "constructor", { value, writable: true, configurable: true });
    },
  },
});
