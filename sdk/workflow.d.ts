// The types of what workflows import. `stepwell init` writes a fresh copy.

declare module "stepwell" {
  /** Text such as "500ms", "10m" or "3d", or a number of milliseconds. */
  export type Duration = string | number;

  /** What a value is after it has been stored as JSON: a Date, for one, comes back as a string. */
  export type Stored<T> = unknown extends T
    ? T
    : T extends { toJSON(): infer Json }
      ? Json
      : T extends object
        ? { [Key in keyof T]: Stored<T[Key]> }
        : T;

  export interface WorkflowOptions {
    /** Letters, digits, `-` and `_`, with dots between them. */
    name: string;
    /** Each starts a run for every message on `stepwell.trigger.<organization>.<event>`. */
    triggers?: { event: string }[];
    /** `fetch` refuses changing requests, so the run can simply go on even if some of its past was lost. */
    readOnly?: boolean;
  }

  export interface StepOptions {
    /** Tries after the first. The default is 5. */
    retries?: number;
    /** The first pause between tries, which then doubles. The default is "10s". */
    backoff?: Duration;
    /** For each try. The default is "10m". */
    timeout?: Duration;
    /** The step is safe to repeat whatever requests it makes. */
    idempotent?: boolean;
  }

  export interface Try {
    /** From 1. */
    readonly attempt: number;
    /** Fires when the try is given up, as at its timeout. */
    readonly signal: AbortSignal;
    /** The same for every try of this occurrence of the step. Send it as the `Idempotency-Key` header. */
    readonly idempotencyKey: string;
  }

  export interface Steps {
    /** Runs `body` and stores its result. When the run resumes, the stored result is used. */
    run<T>(name: string, body: (context: Try) => T, options?: StepOptions): Promise<Stored<Awaited<T>>>;
    /** Waits without holding an executor. */
    sleep(name: string, duration: Duration): Promise<void>;
    sleepUntil(name: string, time: Date | string | number): Promise<void>;
    /** A key that is the same whenever this run asks for this name. */
    idempotencyKey(name: string): string;
  }

  export interface Run {
    readonly id: string;
    readonly workflow: string;
    readonly version: string;
    /** The business key that the run was started with. */
    readonly workflowId?: string;
    /** The message that started the run. Header names are in lower case. */
    readonly trigger?: { event: string; headers: Record<string, string> };
  }

  export interface Context<Input = unknown> {
    /** Null if none was sent. */
    readonly input: Input;
    readonly step: Steps;
    readonly run: Run;
  }

  export interface Workflow {
    readonly name: string;
  }

  /** Export what this gives, alone or in an array. */
  // eslint-disable-next-line @typescript-eslint/no-explicit-any
  export function workflow<Input = any>(options: WorkflowOptions, body: (context: Context<Input>) => unknown): Workflow;

  /** Thrown in a step, it fails the step and the run at once, caught or not. */
  export class FatalError extends Error {}
  /** Thrown in a step, it fails the step with no more tries. */
  export class NonRetryableError extends Error {}
  /** Thrown in a step, it sets the time of the next try. */
  export class RetryAfterError extends Error {
    constructor(message: string, retryAfter: Duration | Date, options?: ErrorOptions);
  }
  /** A changing request of the step may or may not have taken effect, so the step was not run again. */
  export class OutcomeUnknown extends Error {}
  /** The step returned something that JSON would damage. */
  export class InvalidValueError extends Error {}
}
