// The types of what workflows import. `stepwell init` writes a fresh copy.

declare module "stepwell" {
  /** JSON from outside, whose type the code may name. */
  // eslint-disable-next-line @typescript-eslint/no-explicit-any
  type Any = any;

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

  /** A workflow declares defaults for these, and a start can set its own. */
  export interface RunOptions {
    /** For when an open run has the workflow id. The default is "fail". */
    conflictPolicy?: "fail" | "use_existing" | "terminate_existing";
    /** For when only closed runs had it. The default is "allow_duplicate". */
    reusePolicy?: "allow_duplicate" | "allow_duplicate_failed_only" | "reject_duplicate";
    /** After a failure or a `runTimeout`, a new run goes on with the same idempotency keys, and repeats no change. */
    retry?: {
      /** The default is "1s". */
      initialInterval?: Duration;
      /** The default is 2. */
      backoffCoefficient?: number;
      /** The default is 100 times the first. */
      maximumInterval?: Duration;
      /** The first one included. By default there is no limit. */
      maximumAttempts?: number;
    };
    /** For the whole chain of retries, ticks and continuations. */
    executionTimeout?: Duration;
    runTimeout?: Duration;
    /** For the time that a run spends executing; waits do not count. */
    activeTimeout?: Duration;
    /** For one stretch of code between steps. The default is "10s". */
    taskTimeout?: Duration;
    /** A whole number; in a line, the higher goes first. The default is 0. */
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
      /** How long a caller waits for the answer, unless it says so itself. */
      wait?: string;
    };
  }

  /** A workflow's name, several, or {} for any. */
  export type Watched = string | string[] | Record<string, never>;
  /** Another run that fails, or that ends in any way, starts a run whose input tells of that end. */
  export type EndTrigger = Delivery & ({ error: Watched } | { runFinished: Watched });

  export interface Delivery {
    /** A condition such as "input.amount > 100". It can compare fields, but not call functions of your own. */
    if?: string;
    /** Instead, the event goes as this signal to the open run with the declared `workflowId`. */
    signal?: string;
    /** With `signal`: that run is started first if it is not open. */
    start?: boolean;
  }

  export interface ScheduleOptions {
    /** Unique in the workflow. With one, the schedule stays paused and keeps its record when it is edited. */
    name?: string;
    /** For each run: up to 8 KiB of JSON. */
    input?: unknown;
    /** Which ticks run after downtime. The default is "latest"; "all" runs up to 1,000, in order. */
    catchUp?: "latest" | "all" | "none";
  }

  export interface CronTrigger extends ScheduleOptions {
    /** Five fields, or six with seconds first. */
    cron: string;
    /** Such as "Europe/Oslo". The default is UTC. */
    timezone?: string;
  }

  export interface IntervalTrigger extends ScheduleOptions {
    /** At least a second, counted from the deploy. */
    every: Duration;
  }

  export interface WorkflowOptions extends RunOptions {
    /** Letters, digits, `-` and `_`, with dots between them. */
    name: string;
    description?: string;
    triggers?: Trigger[];
    /** A JSON Schema. An input that does not fit it starts no run. */
    inputSchema?: object;
    /** A template over the input, such as "order-{input.orderId}". */
    workflowId?: string;
    /** How many of its runs may be open and begun at once: in all, or for each key, which is a template too. */
    concurrency?: number | { limit: number; key?: string; whenFull?: "wait" | "refuse" };
    /** Runs begin evenly spaced, `limit` in each `period`: in all, or for each key, which is a template. */
    throttle?: { limit: number; period: Duration; key?: string };
    /** It can change nothing outside, so a run can simply go on even if some of its past was lost. */
    readOnly?: boolean;
    /** Options for every step and task that does not set them itself. */
    stepDefaults?: Pick<StepOptions, "idempotent" | "retries" | "backoff" | "timeout">;
  }

  export interface StartOptions extends RunOptions {
    workflowId?: string;
    /** Starts with one key within 24 hours share one run. */
    idempotencyKey?: string;
    memo?: Record<string, unknown>;
    /** For the run, which is the open one if the workflow id has one. */
    signal?: { name: string; body?: unknown };
    delay?: Duration;
    /** The run begins at the next tick, and another follows at the first tick after each has ended. */
    cron?: string;
    /** Of `cron`. The default is "UTC". */
    timezone?: string;
  }

  export interface Verdict {
    decision: "approved" | "rejected" | "expired";
    by: string | null;
    comment: string | null;
    at: string;
  }

  export interface StepOptions<T = unknown> {
    /** Tries after the first. The default is 5. */
    retries?: number;
    /** The first pause between tries, which then doubles. The default is "10s". */
    backoff?: Duration;
    /** For each try. The default is "10m". */
    timeout?: Duration;
    /** The step is safe to repeat whatever requests it makes, as a model call is. Otherwise a POST that may have worked is not retried. */
    idempotent?: boolean;
    /** Tries begin evenly spaced across all runs. Steps with the same `key` share a limit in the whole organization. */
    rateLimit?: { limit: number; period: Duration; key?: string };
    /** Runs as a step if the run fails, times out or is cancelled. It gets no result if the step failed after a change. */
    undo?: (result: T | undefined, context: Try) => unknown;
  }

  export interface TaskOptions<T = unknown> extends StepOptions<T> {
    /** Workers poll it by this name. */
    queue: string;
    input?: unknown;
    /** How long its worker may be silent. The default is "30s". */
    heartbeat?: Duration;
  }

  export interface Try {
    /** From 1. */
    readonly attempt: number;
    /** Fires when the try is given up, as at its timeout, or when the run is cancelled. */
    readonly signal: AbortSignal;
    /** The same for every try of this occurrence of the step. Send it as the `Idempotency-Key` header. */
    readonly idempotencyKey: string;
  }

  export interface Steps {
    /** Runs `body` and stores its result. When the run resumes, the stored result is used. */
    run<T>(name: string, body: (context: Try) => T, options?: StepOptions<Stored<Awaited<T>>>): Promise<Stored<Awaited<T>>>;
    /** Has a worker outside the sandbox run its function `name`, and gives the output. */
    task<T = Any>(name: string, options: TaskOptions<T>): Promise<T>;
    /** Waits without holding an executor. */
    sleep(name: string, duration: Duration): Promise<void>;
    sleepUntil(name: string, time: Date | string | number): Promise<void>;
    /** The body of the oldest unread signal with this name, or null after the timeout. */
    waitForSignal<T = Any>(name: string, options?: { timeout?: undefined }): Promise<T>;
    waitForSignal<T = Any>(name: string, options: { timeout?: Duration }): Promise<T | null>;
    /** The body of an event with these values at these paths, or null after the timeout. `event` defaults to `name`. */
    waitForEvent<T = Any>(
      name: string,
      options?: { event?: string; match?: Record<string, string | number | boolean | null>; timeout?: Duration },
    ): Promise<T | null>;
    /** Holds the run until a person decides. */
    approval(name: string, options?: { message?: string; data?: unknown; timeout?: Duration }): Promise<Verdict>;
    /** Starts a run, and gives its output. Throws a ChildFailedError or a RefusedError. */
    call<T = Any>(name: string, workflow: string | Workflow, input?: unknown, options?: StartOptions): Promise<T>;
    /** Starts a run, and gives its id. */
    start(name: string, workflow: string | Workflow, input?: unknown, options?: StartOptions): Promise<string>;
    emit(name: string, event: string, body?: unknown): Promise<void>;
    /** A string in the form of a run's id is taken for one, and any other for a workflow id. */
    signal(
      name: string,
      target: string | { runId: string } | { workflowId: string },
      signal: string,
      body?: unknown,
    ): Promise<void>;
    /** Answers the caller that waits, while the run goes on. Text is sent as it is, and any other body as JSON. */
    respond(name: string, response?: { status?: number; headers?: Record<string, string>; body?: unknown }): Promise<void>;
    /** A key that is the same whenever this run asks for this name. */
    idempotencyKey(name: string): string;
  }

  /** Which fields it has depends on the trigger. */
  export interface Cause {
    event?: string;
    /** By their names in lower case. */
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
    /** Of the chain. */
    readonly firstRunId: string;
    /** Of the run that was reset, or else its own. */
    readonly originalRunId: string;
    readonly parentRunId?: string;
    /** From 1; each workflow retry adds one. */
    readonly attempt: number;
    /** These three count what the code has been given so far, so they are the same on every replay. */
    readonly historyLength: number;
    readonly historyBytes: number;
    readonly continueAsNewSuggested: boolean;
    /** Ends this run, and starts one on the published version with an empty history. Unread signals go along. */
    continueAsNew(input?: unknown): Promise<never>;
    /** Sets fields of the memo; null removes one. */
    upsertMemo(fields: Record<string, unknown>): void;
    /** The handler reads the run's variables, and may not call steps. */
    onQuery(name: string, handler: (argument: Any) => unknown): void;
    /** The handler may call steps. `validate` may not, and rejects the update by throwing. */
    onUpdate<T = Any>(name: string, handler: (body: T) => unknown, options?: { validate?: (body: T) => unknown }): void;
  }

  /** Shared by a workflow's runs, and usable inside `step.run`. Writes commit with the step's result, or not at all. */
  export interface State {
    /** Null if the key is not set. */
    get<T = Any>(key: string): Promise<T | null>;
    set(key: string, value: unknown): Promise<void>;
    delete(key: string): Promise<void>;
    /** No increment is lost, but steps that run side by side may get the same sum back. */
    increment(key: string, by?: number): Promise<number>;
  }

  /** The organization's secrets, usable inside `step.run`. Logs and errors mask them; what a step returns does not. */
  export interface Secrets {
    /** Throws a `NonRetryableError` if there is none with that name. */
    get(name: string): Promise<string>;
  }

  export interface Context<Input = unknown> {
    /** Null if none was sent. */
    readonly input: Input;
    readonly step: Steps;
    readonly run: Run;
    readonly state: State;
    readonly secrets: Secrets;
  }

  export interface Workflow {
    readonly name: string;
  }

  /** Export what this gives, alone or in an array. */
  export function workflow<Input = Any>(options: WorkflowOptions, body: (context: Context<Input>) => unknown): Workflow;

  /** Thrown in a step, it fails the step and the run at once, caught or not. */
  export class FatalError extends Error {}
  /** Thrown in a step, it fails the step with no more tries. */
  export class NonRetryableError extends Error {}
  /** Thrown in a step, it sets the time of the next try. */
  export class RetryAfterError extends Error {
    /** `retryAfter` may be the value of a `Retry-After` header. With null, the pause is the usual one. */
    constructor(message: string, retryAfter: string | number | Date | null, options?: ErrorOptions);
  }
  /** A changing request of the step may or may not have taken effect, so the step was not run again. */
  export class OutcomeUnknown extends Error {}
  /** The step returned something that JSON would damage. */
  export class InvalidValueError extends Error {}
  /** The run was cancelled while it waited for the step. Steps that it calls from now on work as usual. */
  export class CancelledError extends Error {}
  /** The run of a `step.call` did not complete. */
  export class ChildFailedError extends Error {
    readonly runId: string;
    readonly status: "failed" | "timed_out" | "cancelled" | "terminated";
    /** Of the child's own error. */
    readonly code: string;
    readonly errorName: string;
  }
  /** A start or a signal was refused, with a code such as "WORKFLOW_ID_IN_USE", "SIGNAL_LIMIT" or "DEADLOCK". */
  export class RefusedError extends Error {
    readonly code: string;
    /** The run that stands in the way. */
    readonly runId?: string;
  }
}

declare module "stepwell/test" {
  import type { Duration, StartOptions, Workflow } from "stepwell";

  // eslint-disable-next-line @typescript-eslint/no-explicit-any
  type Any = any;
  type Given = object | string | number | boolean | null | undefined;

  export interface Trial {
    /** Gives the run once it has ended, or can do no more until time passes or something arrives. */
    start(workflow: string | Workflow, input?: unknown, options?: StartOptions): Promise<TestRun>;
    /** Gives the runs that the event has started. */
    emit(event: string, body?: unknown): Promise<TestRun[]>;
    /** Lets that much time pass, or the time until that date. */
    skip(time: Duration | Date): Promise<void>;
    /** For each try of a `step.run`, a task or a flow's step with this name. A function may throw. `input` is a task's. */
    mockStep(name: string, answer: (call: { attempt: number; occurrence: number; input: Any }) => unknown): void;
    mockStep(name: string, answer: Given): void;
    /** For a URL, with a method before it or not. `*` is any text. What is not a Response is sent as JSON. */
    mockFetch(pattern: string | RegExp, answer: (request: Request) => unknown): void;
    mockFetch(pattern: string | RegExp, answer: Given): void;
    setSecret(name: string, value: string): void;
    /** All that the runs have sent. */
    readonly requests: { method: string; url: string; headers: Record<string, string>; body?: string }[];
  }

  /** It follows retries and continuations to the latest run. */
  export interface TestRun {
    readonly id: string;
    /** Skips as much time as it takes. Throws if the run does not complete. */
    result<T = Any>(): Promise<T>;
    /** These two give what the HTTP API does. */
    get(): Promise<{ status: string; [field: string]: Any }>;
    steps(): Promise<{ name: string; status: string; attempts: number; [field: string]: Any }[]>;
    signal(name: string, body?: unknown): Promise<void>;
    update<T = Any>(name: string, body?: unknown): Promise<T>;
    query<T = Any>(name: string, argument?: unknown): Promise<T>;
    /** Decides the oldest open approval, or that of `step`. */
    approve(options?: { step?: string; comment?: string }): Promise<void>;
    reject(options?: { step?: string; comment?: string }): Promise<void>;
    cancel(): Promise<void>;
  }

  export interface Matchers {
    toBe(wanted: unknown): void;
    toEqual(wanted: unknown): void;
    /** Objects may have more fields, at any depth. */
    toMatchObject(wanted: object): void;
    toContain(wanted: unknown): void;
    toMatch(wanted: string | RegExp): void;
    toHaveLength(wanted: number): void;
    toBeGreaterThan(wanted: number): void;
    toBeLessThan(wanted: number): void;
    toBeTruthy(): void;
  }

  export function test(name: string, body: (t: Trial) => unknown): void;
  export function expect(
    found: unknown,
  ): Matchers & { not: Matchers; rejects: { toThrow(wanted?: string | RegExp): Promise<void> } };
}
