// ReadableStream with its default reader and controller.
import { INTERNAL, requireInternal, tag } from "./idl.js";
import { StreamState, quietPromise } from "./stream-state.js";

/** @import { ReadResult, Source, Strategy } from "./stream-state.js" */

/** @type {(stream: ReadableStream) => StreamState} */
let stateOf;

/** @param {ReadableStream} stream */
export const isDisturbed = (stream) => stateOf(stream).disturbed;

const released = () => new TypeError("The reader has released its lock");

export class ReadableStreamDefaultController {
  #state;

  /**
   * @param {symbol} key
   * @param {StreamState} state
   */
  constructor(key, state) {
    requireInternal(key);
    this.#state = state;
  }

  get desiredSize() {
    return this.#state.desiredSize;
  }

  /** @param {unknown} [chunk] */
  enqueue(chunk) {
    this.#open().enqueue(chunk);
  }

  close() {
    this.#open().close();
  }

  /** @param {unknown} [failure] */
  error(failure) {
    this.#state.fail(failure);
  }

  #open() {
    if (!this.#state.open) throw new TypeError("The stream is closed");
    return this.#state;
  }
}

class ReadableStreamDefaultReader {
  /** @type {StreamState | undefined} */
  #state;
  #closed;

  /** @param {ReadableStream} stream */
  constructor(stream) {
    this.#state = stateOf(stream);
    this.#closed = this.#state.acquire();
  }

  get closed() {
    return this.#closed;
  }

  /** @returns {Promise<ReadResult>} */
  read() {
    return this.#state?.read() ?? Promise.reject(released());
  }

  /** @param {unknown} [reason] */
  cancel(reason) {
    return this.#state?.cancel(reason) ?? Promise.reject(released());
  }

  releaseLock() {
    if (!this.#state) return;
    const error = released();
    this.#state.release(error);
    this.#state = undefined;
    const closed = quietPromise();
    closed.reject(error);
    this.#closed = closed.promise;
  }
}

export class ReadableStream {
  #state;

  /**
   * @param {Source} [source] A source of type "bytes" is read like any other source.
   * @param {Strategy} [strategy]
   */
  constructor(source = {}, strategy = {}) {
    if (source.type !== undefined && source.type !== "bytes") throw new TypeError("Invalid stream type");
    this.#state = new StreamState(source, strategy, (state) => new ReadableStreamDefaultController(INTERNAL, state));
    this.#state.start();
  }

  /** @param {any} iterable synchronous or not */
  static from(iterable) {
    const open = iterable?.[Symbol.asyncIterator] ?? iterable?.[Symbol.iterator];
    if (typeof open !== "function") throw new TypeError("ReadableStream.from takes an iterable");
    const iterator = open.call(iterable);
    return new ReadableStream(
      {
        async pull(controller) {
          const { value, done } = await iterator.next();
          if (done) controller.close();
          else controller.enqueue(await value);
        },
        cancel: (reason) => iterator.return?.(reason),
      },
      { highWaterMark: 0 },
    );
  }

  get locked() {
    return this.#state.lock !== undefined;
  }

  /** @param {{ mode?: string }} [options] */
  getReader(options) {
    if (options?.mode !== undefined) throw new TypeError("Only default readers are supported");
    return new ReadableStreamDefaultReader(this);
  }

  /** @param {unknown} [reason] */
  async cancel(reason) {
    this.#state.throwIfLocked();
    await this.#state.cancel(reason);
  }

  tee() {
    const reader = this.getReader();
    const ended = /** @type {PromiseWithResolvers<void>} */ (Promise.withResolvers());
    /** @type {unknown[]} */
    const reasons = [];
    const openBranches = () => branches.map(stateOf).filter((state) => state.open);
    /** @type {Promise<void> | undefined} */
    let reading;
    const readOne = async () => {
      const { value, done } = await reader.read();
      reading = undefined;
      for (const state of openBranches()) {
        if (done) state.close();
        else state.enqueue(value);
      }
    };
    /** @type {ReadableStream[]} */
    const branches = [0, 1].map(
      (index) =>
        new ReadableStream({
          pull: () => (reading ??= readOne()),
          cancel(reason) {
            reasons[index] = reason;
            if (0 in reasons && 1 in reasons) ended.resolve(reader.cancel(reasons));
            return ended.promise;
          },
        }),
    );
    reader.closed
      .catch((error) => branches.forEach((branch) => stateOf(branch).fail(error)))
      .then(() => ended.resolve());
    return branches;
  }

  /**
   * This is not a generator, which would take the lock late and ignore a `return()` before the first `next()`.
   * @param {{ preventCancel?: boolean }} [options]
   * @returns {AsyncIterableIterator<any>}
   */
  values(options) {
    const reader = this.getReader();
    let finished = false;
    const finish = () => {
      finished = true;
      reader.releaseLock();
    };
    return {
      async next() {
        let result;
        try {
          return (result = finished ? { value: undefined, done: true } : await reader.read());
        } finally {
          if (result?.done !== false) finish();
        }
      },
      async return(value) {
        const cancelled = finished || options?.preventCancel ? undefined : reader.cancel(value);
        finish();
        await cancelled;
        return { value, done: true };
      },
      [Symbol.asyncIterator]() {
        return this;
      },
    };
  }

  [Symbol.asyncIterator]() {
    return this.values();
  }

  static {
    stateOf = (stream) => stream.#state;
  }
}

tag(ReadableStream, ReadableStreamDefaultController, ReadableStreamDefaultReader);
