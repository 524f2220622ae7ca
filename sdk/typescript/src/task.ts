// The task that a task's function receives, and the errors that the function may throw.

import { durationText, encode } from "./connection.js";

const PROGRESS_BYTES_MAX = 16 * 1024;

/** Throw this in a task to fail the step without further attempts. */
export class NonRetryableError extends Error {
  override name = "NonRetryableError";
}

/** Throw this in a task to fail the attempt and set the delay before the next attempt. */
export class RetryAfterError extends Error {
  override name = "RetryAfterError";
  readonly retryAfter: string;

  /** `after` is text such as "10m", or milliseconds. */
  constructor(message: string, after: string | number, options?: ErrorOptions) {
    super(message, options);
    this.retryAfter = durationText(after);
  }
}

/** The fields of a task, as the engine sent them to the worker. */
export interface Order<Input = unknown> {
  readonly id: string;
  readonly name: string;
  readonly input: Input;
  readonly attempt: number;
  /** A key that is the same for every attempt of the step. */
  readonly idempotencyKey: string;
  /** The progress that an earlier attempt last reported. */
  readonly progress?: unknown;
  readonly heartbeatMs: number;
  readonly deadline: string;
  readonly runId: string;
  readonly workflow: string;
  readonly workflowId?: string;
  readonly environment: "production" | "test";
  readonly traceparent?: string;
}

/** One attempt of a `step.task`, as a worker's function receives it. */
export interface Task<Input = unknown> extends Order<Input> {
  /** Fires when the run is cancelled or the lease is lost. */
  readonly signal: AbortSignal;
  /** Records progress, which is sent with the next heartbeat or failure. The next attempt receives it. */
  setProgress(progress: unknown): void;
}

/** The worker's state for a task that it has leased. */
export class Lease {
  readonly stop = new AbortController();
  readonly task: Task;
  latestProgress?: string;
  reportedProgress?: string;

  constructor(order: Order) {
    const setProgress = (progress: unknown): void => {
      const json = encode(progress);
      if (Buffer.byteLength(json) > PROGRESS_BYTES_MAX) {
        throw new RangeError(`progress can have ${PROGRESS_BYTES_MAX} bytes of JSON`);
      }
      this.latestProgress = json;
    };
    this.task = { ...order, signal: this.stop.signal, setProgress };
  }
}
