// Starting runs, and acting on them.

// eslint-disable-next-line @typescript-eslint/triple-slash-reference -- No import reaches an ambient module.
/// <reference path="../workflow.d.ts" preserve="true" />

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { StartOptions as WorkflowStartOptions } from "stepwell";
import { Connection, type ConnectionOptions, durationText, encode } from "./connection.js";

export { AlreadyStartedError, ApiError, type ConnectionOptions, UnreachableError } from "./connection.js";

export interface StartOptions extends WorkflowStartOptions {
  /** Runs the draft. */
  test?: boolean;
}

export type State = "queued" | "running" | "held" | "worked" | "failed" | "cancelled";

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

/** An error that explains another. A value that is not an error has no name, and its message is its JSON text. */
export interface Cause {
  name?: string;
  message: string;
  stack?: string;
  cause?: Cause;
  errors?: Cause[];
}

export interface Approval {
  id: string;
  runId: string;
  name: string;
  status: "open" | "approved" | "rejected" | "expired" | "withdrawn";
  message?: string;
  data?: unknown;
}

/** A run, its id, or a workflow id for its latest run. */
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
  /** Ends the wait, and not the run. */
  signal?: AbortSignal;
}

/** The run ended without an output. */
export class RunFailedError extends Error {
  override name = "RunFailedError";

  constructor(readonly run: Run) {
    super(`run ${run.id} ended as ${run.status}: ${run.error?.message}`);
  }
}

const WAIT = { wait: "30s" };

const pathOf = (run: Target): string[] =>
  typeof run === "string" ? ["runs", run] : "id" in run ? ["runs", run.id] : ["workflow-ids", run.workflowId];

/** The API takes durations only as text. */
const withDurations = (options: object): object =>
  Object.fromEntries(
    Object.entries(options).map(([name, value]) => [
      name,
      /^delay$|Timeout$|Interval$/.test(name) ? durationText(value) : value,
    ]),
  );

export class Client {
  readonly #connection: Connection;

  constructor(options: ConnectionOptions = {}) {
    this.#connection = new Connection(options);
  }

  /** Gives the run once it is accepted, or throws an `AlreadyStartedError`. */
  start(workflow: string, input?: unknown, options: StartOptions = {}): Promise<Run> {
    return this.#start(workflow, input, options, {});
  }

  /** Starts a run and gives its output, or throws a `RunFailedError`. */
  async run<Output = unknown>(workflow: string, input?: unknown, options: StartOptions = {}): Promise<Output> {
    const run = await this.#start(workflow, input, options, WAIT);
    return run.status === "completed" ? (run.output as Output) : this.result(run);
  }

  get<Output = unknown>(run: Target): Promise<Run<Output>> {
    return this.#connection.call(pathOf(run));
  }

  /** Gives the run at its end, after any retries and continuations. */
  async wait<Output = unknown>(run: Target, { signal }: WaitOptions = {}): Promise<Run<Output>> {
    for (;;) {
      const seen = await this.#connection.call<Run<Output>>(pathOf(run), { query: WAIT, signal });
      if (seen.status === "completed" || (seen.finishedAt && !seen.nextRunId)) return seen;
      run = seen.nextRunId ?? seen.id;
      // A busy engine answers without waiting.
      if (!seen.finishedAt) await sleep(100);
    }
  }

  /** As `wait`, but gives the output or throws a `RunFailedError`. */
  async result<Output = unknown>(run: Target, options?: WaitOptions): Promise<Output> {
    const ended = await this.wait(run, options);
    if (ended.status !== "completed") throw new RunFailedError(ended);
    return ended.output as Output;
  }

  async signal(run: Target, name: string, body?: unknown): Promise<void> {
    await this.#connection.call([...pathOf(run), "signals", name], { body: encode(body) });
  }

  /** Asks the run's code to stop. */
  cancel(run: Target, reason?: string): Promise<Run> {
    return this.#connection.call([...pathOf(run), "cancel"], { body: encode({ reason }) });
  }

  /** Newest first, and without their outputs. */
  listRuns(filter: Filter = {}): AsyncGenerator<Run> {
    return this.#pages("runs", filter);
  }

  /** The open ones of a run, or of all runs. */
  approvals(runId?: string): AsyncGenerator<Approval> {
    return this.#pages("approvals", { runId });
  }

  approve(approvalId: string, comment?: string): Promise<Approval> {
    return this.#connection.call(["approvals", approvalId], { body: encode({ decision: "approved", comment }) });
  }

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
