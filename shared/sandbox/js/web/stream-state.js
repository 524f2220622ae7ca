// The queue behind a ReadableStream. The stream, its controller and its reader are views of it.

/** @typedef {{ value: any, done: boolean }} ReadResult */
/**
 * @typedef {object} Source
 * @property {(controller: import("./streams.js").ReadableStreamDefaultController) => unknown} [start]
 * @property {(controller: import("./streams.js").ReadableStreamDefaultController) => unknown} [pull]
 * @property {(reason: unknown) => unknown} [cancel]
 * @property {string} [type]
 */
/** @typedef {{ highWaterMark?: number, size?: (chunk: any) => number }} Strategy */

/**
 * Returns a promise that does not count as unhandled if it is rejected.
 * @returns {PromiseWithResolvers<void>}
 */
export function quietPromise() {
  const deferred = /** @type {PromiseWithResolvers<void>} */ (Promise.withResolvers());
  deferred.promise.catch(() => {});
  return deferred;
}

export class StreamState {
  /** @type {"readable" | "closed" | "errored"} */
  status = "readable";
  /** @type {unknown} */
  failure;
  /** Whether the stream has been read or cancelled. */
  disturbed = false;
  /** @type {PromiseWithResolvers<void> | undefined} the `closed` promise of the reader that holds the lock */
  lock;
  /** @type {{ chunk: unknown, size: number }[]} */
  #queue = [];
  #queuedSize = 0;
  /** @type {PromiseWithResolvers<ReadResult>[]} */
  #reads = [];
  #closing = false;
  /** Whether the source's `start` or `pull` is in progress. */
  #busy = true;
  #pullAgain = false;
  #source;
  #size;
  #highWaterMark;
  #controller;

  /**
   * @param {Source} source
   * @param {Strategy} strategy
   * @param {(state: StreamState) => import("./streams.js").ReadableStreamDefaultController} makeController
   */
  constructor(source, { highWaterMark = source.type === "bytes" ? 0 : 1, size }, makeController) {
    if (!(highWaterMark >= 0)) throw new RangeError("highWaterMark must be a number that is not negative");
    this.#source = source;
    this.#size = size;
    this.#highWaterMark = highWaterMark;
    this.#controller = makeController(this);
  }

  start() {
    this.#pullAgain = true;
    this.#awaitSource(this.#source.start?.(this.#controller));
  }

  /** Whether the source may still enqueue and close. */
  get open() {
    return this.status === "readable" && !this.#closing;
  }

  get desiredSize() {
    if (this.status === "readable") return this.#highWaterMark - this.#queuedSize;
    return this.status === "closed" ? 0 : null;
  }

  /** @param {unknown} chunk */
  enqueue(chunk) {
    const read = this.#reads.shift();
    if (read) read.resolve({ value: chunk, done: false });
    else {
      const size = this.#measure(chunk);
      this.#queue.push({ chunk, size });
      this.#queuedSize += size;
    }
    this.#pullIfNeeded();
  }

  close() {
    this.#closing = true;
    if (this.#queue.length > 0) return;
    this.status = "closed";
    this.#notifyReader();
  }

  /** @param {unknown} failure */
  fail(failure) {
    if (this.status !== "readable") return;
    this.status = "errored";
    this.failure = failure;
    this.#queue = [];
    this.#notifyReader();
  }

  /** @param {unknown} reason */
  async cancel(reason) {
    this.disturbed = true;
    if (this.status === "errored") throw this.failure;
    if (this.status === "closed") return;
    this.#queue = [];
    this.close();
    await this.#source.cancel?.(reason);
  }

  /** @returns {Promise<ReadResult>} */
  read() {
    this.disturbed = true;
    const read = /** @type {PromiseWithResolvers<ReadResult>} */ (Promise.withResolvers());
    const next = this.#queue.shift();
    if (next) {
      this.#queuedSize -= next.size;
      read.resolve({ value: next.chunk, done: false });
      if (this.#closing) this.close();
    } else {
      this.#reads.push(read);
      this.#notifyReader();
    }
    this.#pullIfNeeded();
    return read.promise;
  }

  acquire() {
    this.throwIfLocked();
    const lock = (this.lock = quietPromise());
    this.#notifyReader();
    return lock.promise;
  }

  /** @param {Error} error the error with which pending reads are rejected */
  release(error) {
    this.#rejectReader(error);
    this.lock = undefined;
  }

  throwIfLocked() {
    if (this.lock) throw new TypeError("The stream is locked to a reader");
  }

  /** Notifies the reader if the stream has closed or failed. */
  #notifyReader() {
    if (this.status === "errored") this.#rejectReader(this.failure);
    if (this.status !== "closed") return;
    this.lock?.resolve();
    for (const read of this.#reads.splice(0)) read.resolve({ value: undefined, done: true });
  }

  /** @param {unknown} error */
  #rejectReader(error) {
    this.lock?.reject(error);
    for (const read of this.#reads.splice(0)) read.reject(error);
  }

  /** @param {unknown} chunk */
  #measure(chunk) {
    try {
      const size = this.#size ? Number(this.#size(chunk)) : 1;
      if (size >= 0 && size < Infinity) return size;
      throw new RangeError("A chunk's size must be a finite number that is not negative");
    } catch (error) {
      this.fail(error);
      throw error;
    }
  }

  #pullIfNeeded() {
    if (!this.open || (this.#reads.length === 0 && this.#queuedSize >= this.#highWaterMark)) return;
    this.#pullAgain = this.#busy;
    if (this.#busy) return;
    this.#busy = true;
    this.#awaitSource(Promise.try(() => this.#source.pull?.(this.#controller)));
  }

  /** @param {unknown} work */
  #awaitSource(work) {
    Promise.resolve(work).then(
      () => {
        this.#busy = false;
        if (this.#pullAgain) this.#pullIfNeeded();
      },
      (error) => this.fail(error),
    );
  }
}
