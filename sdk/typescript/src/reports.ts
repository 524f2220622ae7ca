// Reports the outcomes of tasks to the engine. Reports that arrive while a request is in flight are batched.

import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";
import { ApiError, type Connection, type Refusal, isTransient } from "./connection.js";
import { type Lease, NonRetryableError, RetryAfterError } from "./task.js";

const BATCH_LENGTH_MAX = 250;
const UNBATCHED_LENGTH_MIN = 16 * 1024;

/** Formats an error's causes as text, because the engine accepts a task's causes only as part of its stack. */
function causes(error: Error, seen = new Set<unknown>([error])): string {
  const errors: unknown[] = error instanceof AggregateError ? error.errors : [];
  const labelled = errors.map((inner, index): [string, unknown] => [`Error ${index + 1}`, inner]);
  if (error.cause !== undefined) labelled.push(["Caused by", error.cause]);
  let text = "";
  for (const [label, cause] of labelled) {
    if (seen.has(cause) || seen.size > 16) continue;
    seen.add(cause);
    const shown =
      cause instanceof Error ? `${cause.stack ?? cause}${causes(cause, seen)}` : inspect(cause, { depth: 0 });
    text += `\n${label}: ${shown}`;
  }
  return text;
}

export function failureFields(thrown: unknown): string {
  const error = thrown instanceof Error ? thrown : new Error(typeof thrown === "string" ? thrown : inspect(thrown));
  // The engine stores at most this much text, and accepts only valid Unicode.
  const [name, message, stack] = [error.name, error.message, `${error.stack}${causes(error)}`].map((text) =>
    String(text).slice(0, 8192).toWellFormed(),
  );
  const retryAfter = error instanceof RetryAfterError ? error.retryAfter : undefined;
  const retry = !(error instanceof NonRetryableError);
  return `"type":"fail","error":${JSON.stringify({ name, message, stack, retry, retryAfter })}`;
}

export class Reports {
  readonly #waiting: { report: string; settle: (refusal?: ApiError) => void }[] = [];
  #isSending = false;

  constructor(private readonly connection: Connection) {}

  /** Sends a heartbeat with any new progress, and returns whether the task should stop. */
  async heartbeat(lease: Lease, retryForMs = 0): Promise<boolean> {
    const { latestProgress, reportedProgress, task } = lease;
    const body = latestProgress === reportedProgress ? "{}" : `{"progress":${latestProgress}}`;
    const call = { body, key: null, retryForMs, timeoutMs: Math.max(1000, Math.min(task.heartbeatMs / 3, 60_000)) };
    try {
      const answer = await this.connection.call<{ cancelRequested: boolean }>(["tasks", task.id, "heartbeat"], call);
      lease.reportedProgress = latestProgress;
      return answer.cancelRequested;
    } catch (error) {
      return !isTransient(error);
    }
  }

  /** Sends a report, and retries it after transient errors. Returns the error if the engine rejects the report. */
  async send(id: string, fields: string): Promise<ApiError | undefined> {
    const report = `{"id":"${id}",${fields}}`;
    for (;;) {
      const refusal =
        report.length >= UNBATCHED_LENGTH_MIN ? (await this.#post([report]))[0] : await this.#queue(report);
      if (!isTransient(refusal)) return refusal;
      await sleep(500);
    }
  }

  #queue(report: string): Promise<ApiError | undefined> {
    if (!this.#isSending) void this.#sendWaiting();
    return new Promise((settle) => this.#waiting.push({ report, settle }));
  }

  async #sendWaiting(): Promise<void> {
    this.#isSending = true;
    await nextTurn();
    while (this.#waiting.length > 0) {
      const batch = this.#waiting.splice(0, BATCH_LENGTH_MAX);
      const refusals = await this.#post(batch.map(({ report }) => report));
      batch.forEach(({ settle }, index) => settle(refusals[index]));
    }
    this.#isSending = false;
  }

  async #post(reports: string[]): Promise<(ApiError | undefined)[]> {
    // No idempotency key is needed: a repeated report finds the lease gone, and changes nothing.
    const call = { body: `{"reports":[${reports.join()}]}`, key: null, retryForMs: Infinity };
    try {
      const { results } = await this.connection.call<{ results: { error?: Refusal }[] }>(["tasks", "reports"], call);
      return results.map(({ error }) => error && new ApiError(error));
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      return reports.map(() => error);
    }
  }
}
