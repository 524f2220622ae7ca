// A task as its function sees it, and the errors that it may throw.

import { durationText, encode } from "./connection.js";

const PROGRESS_BYTES_MAX = 16 * 1024;

/** Thrown in a task, it fails the step with no more tries. */
export class NonRetryableError extends Error {
  override name = "NonRetryableError";
}

/** Thrown in a task, it sets the time of the next try. */
export class RetryAfterError extends Error {
  override name = "RetryAfterError";
  readonly retryAfter: string;

  /** `after` is text such as "10m", or milliseconds. */
  constructor(message: string, after: string | number, options?: ErrorOptions) {
    super(message, options);
    this.retryAfter = durationText(after);
  }
}

export interface Order<Input = unknown> {
  readonly id: string;
  readonly name: string;
  readonly input: Input;
  readonly attempt: number;
  /** The same on every try. */
  readonly idempotencyKey: string;
  /** What an earlier try last reported. */
  readonly progress?: unknown;
  readonly heartbeatMs: number;
  readonly deadline: string;
  readonly runId: string;
  readonly workflow: string;
  readonly workflowId?: string;
  readonly environment: "production" | "test";
  readonly traceparent?: string;
}

export interface Task<Input = unknown> extends Order<Input> {
  /** Fires when the run is cancelled or the lease is lost. */
  readonly signal: AbortSignal;
  /** It goes with the next heartbeat or failure, and the next try gets it. */
  setProgress(progress: unknown): void;
}

/** The worker's side of a task. */
export class Lease {
  readonly stop = new AbortController();
  readonly task: Task;
  noted?: string;
  reported?: string;

  constructor(order: Order) {
    const setProgress = (progress: unknown): void => {
      const json = encode(progress);
      if (Buffer.byteLength(json) > PROGRESS_BYTES_MAX) {
        throw new RangeError(`progress can have ${PROGRESS_BYTES_MAX} bytes of JSON`);
      }
      this.noted = json;
    };
    this.task = { ...order, signal: this.stop.signal, setProgress };
  }
}
