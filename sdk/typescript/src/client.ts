// The client, which starts runs and acts on them.

// eslint-disable-next-line @typescript-eslint/triple-slash-reference -- No import reaches an ambient module.
/// <reference path="../workflow.d.ts" preserve="true" />

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { StartOptions as WorkflowStartOptions } from "stepwell";
import { Connection, type ConnectionOptions, durationText, encode } from "./connection.js";

export { AlreadyStartedError, ApiError, type ConnectionOptions, UnreachableError } from "./connection.js";

export interface StartOptions extends WorkflowStartOptions {
  /** Whether to start a test run, which runs the workflow's draft. */
  test?: boolean;
}

export type State = "queued" | "running" | "held" | "worked" | "failed" | "cancelled";

/** A run of a workflow, as it was when the API returned it. */
export interface Run<Output = unknown> {
  id: string;
  workflow: string;
  status: string;
  state: State;
  workflowId?: string;
  output?: Output;
  error?: { code: string; name: string; message: string; stack?: string; cause?: Cause; errors?: Cause[] };
  nextRunId?: string;
  startedAt: string;
  finishedAt?: string;
  [field: string]: unknown;
}

/** The cause of an error. A cause that is not an Error has no name, and its message is its JSON text. */
export interface Cause {
  name?: string;
  message: string;
  stack?: string;
  cause?: Cause;
  errors?: Cause[];
}

/** A run's request for a person's decision, made with `step.approval`. */
export interface Approval {
  id: string;
  runId: string;
  name: string;
  status: "open" | "approved" | "rejected" | "expired" | "withdrawn";
  message?: string;
  data?: unknown;
}

/** A run, a run's id, or a workflow id, which refers to the latest run with that id. */
export type Target = string | { id: string } | { workflowId: string };

export interface Filter {
  workflow?: string;
  workflowId?: string;
  status?: string;
  state?: State;
  query?: string;
  includeTest?: boolean;
}

export interface WaitOptions {
  /** Aborts the wait. The run is not affected. */
  signal?: AbortSignal;
}

/** The run ended without completing, so it has no output. */
export class RunFailedError extends Error {
  override name = "RunFailedError";

  constructor(readonly run: Run) {
    super(`run ${run.id} ended as ${run.status}: ${run.error?.message}`);
  }
}

const WAIT = { wait: "30s" };

function pathOf(run: Target): string[] {
  if (typeof run === "string") return ["runs", run];
  if ("id" in run) return ["runs", run.id];
  return ["workflow-ids", run.workflowId];
}

/** Converts the durations among the options to text, the only form that the API accepts. */
const withDurations = (options: object): object =>
  Object.fromEntries(
    Object.entries(options).map(([name, value]) => [
      name,
      /^delay$|Timeout$|Interval$/.test(name) ? durationText(value) : value,
    ]),
  );

/** A client of Stepwell's HTTP API. */
export class Client {
  readonly #connection: Connection;

  constructor(options: ConnectionOptions = {}) {
    this.#connection = new Connection(options);
  }

  /** Starts a run and returns it once the engine has accepted it, or throws an `AlreadyStartedError`. */
  start(workflow: string, input?: unknown, options: StartOptions = {}): Promise<Run> {
    return this.#start(workflow, input, options, {});
  }

  /** Starts a run, waits for it and returns its output. Throws a `RunFailedError` if the run does not complete. */
  async run<Output = unknown>(workflow: string, input?: unknown, options: StartOptions = {}): Promise<Output> {
    const run = await this.#start(workflow, input, options, WAIT);
    return run.status === "completed" ? (run.output as Output) : this.result(run);
  }

  /** Returns the run's current state. */
  get<Output = unknown>(run: Target): Promise<Run<Output>> {
    return this.#connection.call(pathOf(run));
  }

  /** Waits for the run to end, and returns it. The wait follows retries and continuations to the last run. */
  async wait<Output = unknown>(run: Target, { signal }: WaitOptions = {}): Promise<Run<Output>> {
    for (;;) {
      const seen = await this.#connection.call<Run<Output>>(pathOf(run), { query: WAIT, signal });
      if (seen.status === "completed" || (seen.finishedAt && !seen.nextRunId)) return seen;
      run = seen.nextRunId ?? seen.id;
      // A busy engine responds without waiting, so the client pauses before it asks again.
      if (!seen.finishedAt) await sleep(100);
    }
  }

  /** Waits like `wait`, and returns the run's output. Throws a `RunFailedError` if the run does not complete. */
  async result<Output = unknown>(run: Target, options?: WaitOptions): Promise<Output> {
    const ended = await this.wait(run, options);
    if (ended.status !== "completed") throw new RunFailedError(ended);
    return ended.output as Output;
  }

  /** Sends a signal to the run, and returns once the signal is in the run's inbox. */
  async signal(run: Target, name: string, body?: unknown): Promise<void> {
    await this.#connection.call([...pathOf(run), "signals", name], { body: encode(body) });
  }

  /** Requests cancellation of the run. The run's code can catch the cancellation and clean up. */
  cancel(run: Target, reason?: string): Promise<Run> {
    return this.#connection.call([...pathOf(run), "cancel"], { body: encode({ reason }) });
  }

  /** Yields the runs that match the filter, newest first and without their outputs. */
  listRuns(filter: Filter = {}): AsyncGenerator<Run> {
    return this.#pages("runs", filter);
  }

  /** Yields the open approvals of one run, or of all runs if `runId` is absent. */
  approvals(runId?: string): AsyncGenerator<Approval> {
    return this.#pages("approvals", { runId });
  }

  /** Approves an open approval, and returns it. */
  approve(approvalId: string, comment?: string): Promise<Approval> {
    return this.#connection.call(["approvals", approvalId], { body: encode({ decision: "approved", comment }) });
  }

  /** Rejects an open approval, and returns it. */
  reject(approvalId: string, comment?: string): Promise<Approval> {
    return this.#connection.call(["approvals", approvalId], { body: encode({ decision: "rejected", comment }) });
  }

  async #start(workflow: string, input: unknown, options: StartOptions, query: object): Promise<Run> {
    const { idempotencyKey, retry } = options;
    const added = { input, idempotencyKey: idempotencyKey || randomUUID(), retry: retry && withDurations(retry) };
    const body = encode({ ...withDurations(options), ...added });
    return this.#connection.call(["workflows", workflow, "runs"], { body, query, key: null });
  }

  async *#pages<Name extends string, Item>(name: Name, filter: object): AsyncGenerator<Item> {
    type Page = Record<Name, Item[]> & { nextCursor: string | null };
    let cursor: string | null = null;
    do {
      const page: Page = await this.#connection.call([name], { query: { ...filter, limit: 200, cursor } });
      yield* page[name];
      cursor = page.nextCursor;
    } while (cursor !== null);
  }
}
