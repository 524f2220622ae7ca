// The types of the modules that workflows and their tests import. `stepwell init` writes a fresh copy of this file.

declare module "stepwell" {
  /** JSON that comes from outside the workflow. Your code can declare a more specific type for it. */
  // eslint-disable-next-line @typescript-eslint/no-explicit-any
  type Any = any;

  /** Text such as "500ms", "10m" or "3d", or a number of milliseconds. */
  export type Duration = string | number;

  /** The type of a value after it has been stored as JSON. For example, a Date comes back as a string. */
  export type Stored<T> = unknown extends T
    ? T
    : T extends { toJSON(): infer Json }
      ? Json
      : T extends object
        ? { [Key in keyof T]: Stored<T[Key]> }
        : T;

  /** A workflow declares defaults for these options, and a start can override them. */
  export interface RunOptions {
    /** What a start does when an open run has the same workflow id. The default is "fail". */
    conflictPolicy?: "fail" | "use_existing" | "terminate_existing";
    /** Whether a start may reuse a workflow id that only closed runs have. The default is "allow_duplicate". */
    reusePolicy?: "allow_duplicate" | "allow_duplicate_failed_only" | "reject_duplicate";
    /**
     * Retries the workflow after a failure or a `runTimeout`. The new run uses the same idempotency keys, and repeats
     * no side effect.
     */
    retry?: {
      /** The delay before the first retry. The default is "1s". */
      initialInterval?: Duration;
      /** The factor by which the delay grows with each retry. The default is 2. */
      backoffCoefficient?: number;
      /** The longest delay between retries. The default is 100 times `initialInterval`. */
      maximumInterval?: Duration;
      /** The maximum number of attempts, including the first. By default there is no limit. */
      maximumAttempts?: number;
    };
    /** The time limit for the whole chain of runs, including retries, cron ticks and continuations. */
    executionTimeout?: Duration;
    /** The time limit for a single run. */
    runTimeout?: Duration;
    /** The limit on the time that a run spends executing. Waits do not count. */
    activeTimeout?: Duration;
    /** The time limit for one stretch of workflow code between steps. The default is "10s". */
    taskTimeout?: Duration;
    /** A whole number. Among queued runs, a run with a higher priority starts first. The default is 0. */
    priority?: number;
  }

  export type Trigger = EventTrigger | WebhookTrigger | EndTrigger | CronTrigger | IntervalTrigger;

  export interface EventTrigger extends Delivery {
    /** Each message on `stepwell.trigger.<organization>.<event>` starts a run. */
    event: string;
  }

  export interface WebhookTrigger extends Delivery {
    /** Each request to the workflow's own URL starts a run. */
    webhook: {
      /** `secret` is the name of the secret that holds the key. */
      signature?: { scheme: "standard" | "github" | "stripe"; secret: string };
      /** How long a caller waits for the response, unless the request sets its own wait. */
      wait?: string;
    };
  }

  /** A workflow's name, a list of names, or {} for any workflow. */
  export type Watched = string | string[] | Record<string, never>;
  /**
   * Starts a run when another run fails (`error`) or ends in any way (`runFinished`). The input describes the run that
   * ended.
   */
  export type EndTrigger = Delivery & ({ error: Watched } | { runFinished: Watched });

  export interface Delivery {
    /** A condition such as "input.amount > 100". It can compare fields, but not call functions of your own. */
    if?: string;
    /** Delivers the event as this signal to the open run with the declared `workflowId`, instead of starting a run. */
    signal?: string;
    /** With `signal`, this starts a run first if no run with the workflow id is open. */
    start?: boolean;
  }

  export interface ScheduleOptions {
    /**
     * A name that is unique in the workflow. A named schedule keeps its pause state and its record when you edit it.
     */
    name?: string;
    /** The input of each run, which can be up to 8 KiB of JSON. */
    input?: unknown;
    /** Which missed ticks run after downtime. The default is "latest". With "all", up to 1,000 ticks run, in order. */
    catchUp?: "latest" | "all" | "none";
  }

  export interface CronTrigger extends ScheduleOptions {
    /** A cron expression with five fields, or with six if the first is seconds. */
    cron: string;
    /** A time zone such as "Europe/Oslo". The default is UTC. */
    timezone?: string;
  }

  export interface IntervalTrigger extends ScheduleOptions {
    /** The interval between ticks, counted from the deploy. It must be at least a second. */
    every: Duration;
  }

  export interface WorkflowOptions extends RunOptions {
    /** The workflow's name, which consists of letters, digits, `-` and `_`, with dots between them. */
    name: string;
    description?: string;
    triggers?: Trigger[];
    /** A JSON Schema for the input. An input that does not match the schema starts no run. */
    inputSchema?: object;
    /** A template that builds the workflow id from the input, such as "order-{input.orderId}". */
    workflowId?: string;
    /**
     * How many of the workflow's runs may be in progress at once. With `key`, which is a template like `workflowId`,
     * the limit applies to each key separately.
     */
    concurrency?: number | { limit: number; key?: string; whenFull?: "wait" | "refuse" };
    /**
     * Spaces the starts of runs evenly, at `limit` runs per `period`. With `key`, which is a template like
     * `workflowId`, the limit applies to each key separately.
     */
    throttle?: { limit: number; period: Duration; key?: string };
    /** Forbids side effects, so that a run can safely continue even if part of its history was lost. */
    readOnly?: boolean;
    /** The default options of every step and task in the workflow. */
    stepDefaults?: Pick<StepOptions, "idempotent" | "retries" | "backoff" | "timeout">;
  }

  export interface StartOptions extends RunOptions {
    workflowId?: string;
    /** Starts that use the same key within 24 hours return the same run. */
    idempotencyKey?: string;
    memo?: Record<string, unknown>;
    /** A signal for the open run with the workflow id, or else for the new run. */
    signal?: { name: string; body?: unknown };
    delay?: Duration;
    /** Starts the run at the next cron tick. After each run has ended, another run starts at the next tick. */
    cron?: string;
    /** The time zone of `cron`. The default is "UTC". */
    timezone?: string;
  }

  /** The result of `step.approval`. */
  export interface Verdict {
    decision: "approved" | "rejected" | "expired";
    by: string | null;
    comment: string | null;
    at: string;
  }

  export interface StepOptions<T = unknown> {
    /** The number of attempts after the first. The default is 5. */
    retries?: number;
    /** The delay before the first retry, which doubles with each further retry. The default is "10s". */
    backoff?: Duration;
    /** The time limit for each attempt. The default is "10m". */
    timeout?: Duration;
    /**
     * Declares that the step is safe to repeat whatever requests it makes, as a model call is. Without this option, a
     * POST that may have taken effect is not retried.
     */
    idempotent?: boolean;
    /**
     * Spaces the starts of attempts evenly, across all runs. Steps with the same `key` share one limit in the whole
     * organization.
     */
    rateLimit?: { limit: number; period: Duration; key?: string };
    /**
     * Compensates for the step if the run fails, times out or is cancelled. The function runs as a step. Its `result`
     * is undefined if the step failed after a side effect.
     */
    undo?: (result: T | undefined, context: Try) => unknown;
  }

  export interface TaskOptions<T = unknown> extends StepOptions<T> {
    /** The name of the queue that workers poll. */
    queue: string;
    input?: unknown;
    /** How long the worker may go without a heartbeat. The default is "30s". */
    heartbeat?: Duration;
  }

  /** The context of one attempt of a step. */
  export interface Try {
    /** The number of this attempt, starting at 1. */
    readonly attempt: number;
    /** Fires when the attempt is abandoned, for example at its timeout, or when the run is cancelled. */
    readonly signal: AbortSignal;
    /**
     * A key that is the same for every attempt of this occurrence of the step. Send it as the `Idempotency-Key` header.
     */
    readonly idempotencyKey: string;
  }

  export interface Steps {
    /** Runs `body` and stores its result. When the run resumes, the stored result is used. */
    run<T>(name: string, body: (context: Try) => T, options?: StepOptions<Stored<Awaited<T>>>): Promise<Stored<Awaited<T>>>;
    /** Runs the function `name` on a worker outside the sandbox, and returns its output. */
    task<T = Any>(name: string, options: TaskOptions<T>): Promise<T>;
    /** Waits for a duration. The run occupies no executor while it waits. */
    sleep(name: string, duration: Duration): Promise<void>;
    /** Waits until a point in time. The run occupies no executor while it waits. */
    sleepUntil(name: string, time: Date | string | number): Promise<void>;
    /**
     * Waits for a signal with this name, and returns the body of the oldest unread signal, or null after the timeout.
     */
    waitForSignal<T = Any>(name: string, options?: { timeout?: undefined }): Promise<T>;
    waitForSignal<T = Any>(name: string, options: { timeout?: Duration }): Promise<T | null>;
    /**
     * Waits for an event whose body has the values in `match` at the given paths. Returns the body, or null after the
     * timeout. `event` defaults to `name`.
     */
    waitForEvent<T = Any>(
      name: string,
      options?: { event?: string; match?: Record<string, string | number | boolean | null>; timeout?: Duration },
    ): Promise<T | null>;
    /** Holds the run until a person approves or rejects, or until the timeout. */
    approval(name: string, options?: { message?: string; data?: unknown; timeout?: Duration }): Promise<Verdict>;
    /**
     * Starts a child run, waits for it and returns its output. Throws a `ChildFailedError` if the child does not
     * complete, or a `RefusedError` if the start is rejected.
     */
    call<T = Any>(name: string, workflow: string | Workflow, input?: unknown, options?: StartOptions): Promise<T>;
    /** Starts a run without waiting for it, and returns its id. */
    start(name: string, workflow: string | Workflow, input?: unknown, options?: StartOptions): Promise<string>;
    /** Publishes an event, which triggers and `waitForEvent` can receive. */
    emit(name: string, event: string, body?: unknown): Promise<void>;
    /**
     * Sends a signal to another run. A string target is treated as a run id if it has that format, and as a workflow id
     * otherwise.
     */
    signal(
      name: string,
      target: string | { runId: string } | { workflowId: string },
      signal: string,
      body?: unknown,
    ): Promise<void>;
    /**
     * Responds to the caller that is waiting for the run, while the run continues. A string body is sent as it is, and
     * any other body as JSON.
     */
    respond(name: string, response?: { status?: number; headers?: Record<string, string>; body?: unknown }): Promise<void>;
    /** Returns an idempotency key that is the same whenever this run asks for this name. */
    idempotencyKey(name: string): string;
  }

  /** Describes the trigger that started a run. Which fields are set depends on the kind of trigger. */
  export interface Cause {
    event?: string;
    /** The headers, with their names in lower case. */
    headers?: Record<string, string>;
    /** A CloudEvent's attributes. Its data is the input. */
    cloudEvent?: { id: string; source: string; type: string; [attribute: string]: unknown };
    webhook?: true;
    method?: string;
    query?: Record<string, string | string[]>;
    schedule?: string;
    scheduledAt?: string;
    manual?: boolean;
    /** The workflow whose run ended. */
    error?: string;
    runFinished?: string;
  }

  export interface Run {
    readonly id: string;
    readonly workflow: string;
    readonly version: string;
    /** The business key that the run was started with. */
    readonly workflowId?: string;
    /** What started the run, unless the API or another run did. */
    readonly trigger?: Cause;
    readonly environment: "production" | "test";
    /** The id of the first run in this chain of runs. */
    readonly firstRunId: string;
    /** The id of the run that was reset, or else this run's own id. */
    readonly originalRunId: string;
    readonly parentRunId?: string;
    /** The number of this attempt of the workflow. It starts at 1, and each workflow retry adds one. */
    readonly attempt: number;
    /** The number of history events that the code has received so far. It is the same on every replay. */
    readonly historyLength: number;
    /** The size of the history that the code has received so far. It is the same on every replay. */
    readonly historyBytes: number;
    /** Whether the history has grown so much that the run should continue as new. It is the same on every replay. */
    readonly continueAsNewSuggested: boolean;
    /**
     * Ends this run, and starts a new run on the published version with an empty history. Unread signals carry over to
     * the new run.
     */
    continueAsNew(input?: unknown): Promise<never>;
    /** Sets fields of the memo. A null value removes the field. */
    upsertMemo(fields: Record<string, unknown>): void;
    /** Registers a query handler. The handler can read the run's variables, but may not call steps. */
    onQuery(name: string, handler: (argument: Any) => unknown): void;
    /**
     * Registers an update handler, which may call steps. `validate` may not call steps, and rejects the update by
     * throwing.
     */
    onUpdate<T = Any>(name: string, handler: (body: T) => unknown, options?: { validate?: (body: T) => unknown }): void;
  }

  /**
   * A key-value store that a workflow's runs share. Use it inside `step.run`. Writes commit together with the step's
   * result, or not at all.
   */
  export interface State {
    /** Returns the key's value, or null if the key is not set. */
    get<T = Any>(key: string): Promise<T | null>;
    set(key: string, value: unknown): Promise<void>;
    delete(key: string): Promise<void>;
    /**
     * Adds `by` to the key's value, and returns the sum. No increment is lost, but concurrent steps may get the same
     * sum back.
     */
    increment(key: string, by?: number): Promise<number>;
  }

  /**
   * The organization's secrets. Use them inside `step.run`. They are masked in logs and errors, but not in what a step
   * returns.
   */
  export interface Secrets {
    /** Returns the secret's value. Throws a `NonRetryableError` if there is no secret with that name. */
    get(name: string): Promise<string>;
  }

  export interface Context<Input = unknown> {
    /** The run's input, or null if none was sent. */
    readonly input: Input;
    readonly step: Steps;
    readonly run: Run;
    readonly state: State;
    readonly secrets: Secrets;
  }

  export interface Workflow {
    readonly name: string;
  }

  /** Defines a workflow. Export the result, by itself or in an array. */
  export function workflow<Input = Any>(options: WorkflowOptions, body: (context: Context<Input>) => unknown): Workflow;

  /** Throw this in a step to fail the step and the run at once, even if the workflow catches the error. */
  export class FatalError extends Error {}
  /** Throw this in a step to fail the step without further attempts. */
  export class NonRetryableError extends Error {}
  /** Throw this in a step to fail the attempt and set the time of the next attempt. */
  export class RetryAfterError extends Error {
    /** `retryAfter` may be the value of a `Retry-After` header. With null, the step's usual backoff applies. */
    constructor(message: string, retryAfter: string | number | Date | null, options?: ErrorOptions);
  }
  /** A request with a side effect may or may not have taken effect, so the step was not retried. */
  export class OutcomeUnknown extends Error {}
  /** The step returned something that JSON would damage. */
  export class InvalidValueError extends Error {}
  /** The run was cancelled while it waited for the step. Steps that the run calls afterwards work as usual. */
  export class CancelledError extends Error {}
  /** The child run of a `step.call` did not complete. */
  export class ChildFailedError extends Error {
    readonly runId: string;
    readonly status: "failed" | "timed_out" | "cancelled" | "terminated";
    /** The code of the child's own error. */
    readonly code: string;
    readonly errorName: string;
  }
  /** A start or a signal was rejected, with a code such as "WORKFLOW_ID_IN_USE", "SIGNAL_LIMIT" or "DEADLOCK". */
  export class RefusedError extends Error {
    readonly code: string;
    /** The id of the run that caused the conflict. */
    readonly runId?: string;
  }
}

declare module "stepwell/test" {
  import type { Duration, StartOptions, Workflow } from "stepwell";

  // eslint-disable-next-line @typescript-eslint/no-explicit-any
  type Any = any;
  type Given = object | string | number | boolean | null | undefined;

  /** Controls the test engine that a test runs against. */
  export interface Trial {
    /** Starts a run. Returns the run once it has ended, or is waiting for time to pass or for a message. */
    start(workflow: string | Workflow, input?: unknown, options?: StartOptions): Promise<TestRun>;
    /** Publishes an event, and returns the runs that the event started. */
    emit(event: string, body?: unknown): Promise<TestRun[]>;
    /** Advances the clock by a duration, or to a date. */
    skip(time: Duration | Date): Promise<void>;
    /**
     * Mocks every attempt of the `step.run`, task or flow step with this name. A mock function may throw. `input` is
     * the input of a task.
     */
    mockStep(name: string, answer: (call: { attempt: number; occurrence: number; input: Any }) => unknown): void;
    mockStep(name: string, answer: Given): void;
    /**
     * Mocks the requests that match a pattern: a URL, optionally preceded by a method, in which `*` matches any text.
     * An answer that is not a Response is sent as JSON.
     */
    mockFetch(pattern: string | RegExp, answer: (request: Request) => unknown): void;
    mockFetch(pattern: string | RegExp, answer: Given): void;
    setSecret(name: string, value: string): void;
    /** All the HTTP requests that the runs have sent. */
    readonly requests: { method: string; url: string; headers: Record<string, string>; body?: string }[];
  }

  /** A run in a test. Its methods follow retries and continuations to the latest run. */
  export interface TestRun {
    readonly id: string;
    /** Skips time until the run ends, and returns its output. Throws if the run does not complete. */
    result<T = Any>(): Promise<T>;
    /** Returns the run as the HTTP API does. */
    get(): Promise<{ status: string; [field: string]: Any }>;
    /** Returns the run's steps as the HTTP API does. */
    steps(): Promise<{ name: string; status: string; attempts: number; [field: string]: Any }[]>;
    signal(name: string, body?: unknown): Promise<void>;
    update<T = Any>(name: string, body?: unknown): Promise<T>;
    query<T = Any>(name: string, argument?: unknown): Promise<T>;
    /** Approves the oldest open approval, or the approval of `step`. */
    approve(options?: { step?: string; comment?: string }): Promise<void>;
    /** Rejects the oldest open approval, or the approval of `step`. */
    reject(options?: { step?: string; comment?: string }): Promise<void>;
    cancel(): Promise<void>;
  }

  export interface Matchers {
    toBe(expected: unknown): void;
    toEqual(expected: unknown): void;
    /** Works like `toEqual`, but the actual objects may have more fields, at any depth. */
    toMatchObject(expected: object): void;
    toContain(expected: unknown): void;
    toMatch(expected: string | RegExp): void;
    toHaveLength(expected: number): void;
    toBeGreaterThan(expected: number): void;
    toBeLessThan(expected: number): void;
    toBeTruthy(): void;
  }

  export function test(name: string, body: (t: Trial) => unknown): void;
  export function expect(
    actual: unknown,
  ): Matchers & { not: Matchers; rejects: { toThrow(expected?: string | RegExp): Promise<void> } };
}
