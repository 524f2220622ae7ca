// Whose code is running: the workflow's, or that of one try of a step.
//
// The engine runs one owner's code at a time, until no promise job is left. That alone would go wrong when steps share
// a promise, such as a cached token: one step would carry on as the other, and its requests would be marked on the
// wrong step. So a reaction that a step registers waits for a turn of that step's own.
import { host } from "./host.js";

export const WORKFLOW = 0;
let current = WORKFLOW;

/** @param {number} owner */
export function become(owner) {
  current = owner;
}

/** @type {(() => void)[]} */
let deferred = [];
let nextDeferred = 0;

/** @param {number} owner of the oldest deferred reaction */
export function resume(owner) {
  current = owner;
  const reaction = deferred[nextDeferred++];
  if (nextDeferred === deferred.length) [deferred, nextDeferred] = [[], 0];
  reaction();
}

const NativePromise = Promise;
const nativeThen = Promise.prototype.then;

/**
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

// `await` goes around `then` for a promise whose constructor is Promise itself, so steps are shown a stand-in.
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
