// The worker, which polls a queue for tasks and runs their functions.

import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { Connection, type ConnectionOptions, encode, isTransient } from "./connection.js";
import { Reports, failureFields } from "./reports.js";
import { Lease, NonRetryableError, type Order, type Task } from "./task.js";

export { NonRetryableError, RetryAfterError, type Task } from "./task.js";

const POLL_LENGTH_MAX = 1000;
const SIGNALS = ["SIGINT", "SIGTERM"];

export interface WorkerOptions extends ConnectionOptions {
  queue: string;
  /** The function for each `step.task(name)`. A function must not block the event loop, which sends the heartbeats. */
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- Each function names its own input.
  tasks: Record<string, (task: Task<any>) => unknown>;
  /** How many tasks the worker runs at once. The default is 16. */
  concurrency?: number;
  /** The worker's name, which is shown in runs and errors. The default is the host name and the process id. */
  name?: string;
  /**
   * With `"test"`, the worker receives only the tasks of test runs. By default it receives only the tasks of production
   * runs.
   */
  environment?: "production" | "test";
}

/** Polls a queue for tasks and runs their functions. */
export class Worker {
  readonly #options: Required<Omit<WorkerOptions, keyof ConnectionOptions>>;
  readonly #connection: Connection;
  readonly #reports: Reports;
  readonly #running = new Set<Promise<void>>();
  #pollKey = randomUUID();
  #onRoom?: () => void;

  constructor({
    queue,
    tasks,
    concurrency = 16,
    name = `${hostname()}:${process.pid}`,
    environment = "production",
    ...connection
  }: WorkerOptions) {
    if (!Number.isInteger(concurrency) || concurrency < 1) throw new RangeError("concurrency must be at least 1");
    this.#options = { queue, tasks, concurrency, name, environment };
    this.#connection = new Connection(connection);
    this.#reports = new Reports(this.#connection);
  }

  /**
   * Runs tasks until `signal` fires, and then finishes the tasks in progress. Without a `signal`, the worker runs until
   * SIGINT or SIGTERM.
   */
  async run({ signal }: { signal?: AbortSignal } = {}): Promise<void> {
    const own = new AbortController();
    const onSignal = (): void => {
      own.abort();
      // The handlers are removed so that a second signal ends the process.
      for (const name of SIGNALS) process.off(name, onSignal);
    };
    if (!signal) {
      for (const name of SIGNALS) process.on(name, onSignal);
    }
    const stop = signal ?? own.signal;
    try {
      while (!stop.aborted) await this.#takeTasks(stop);
    } finally {
      onSignal();
      // The interrupted poll may have leased tasks. Repeating it with the same key returns them, so that they can be
      // released.
      const unstarted = await this.#poll(0, 0).catch(() => []);
      await Promise.all([...unstarted.map(({ id }) => this.#reports.send(id, '"type":"release"')), ...this.#running]);
    }
  }

  async #poll(max: number, retryForMs: number, signal?: AbortSignal): Promise<Order[]> {
    const { queue, name: worker, environment } = this.#options;
    // An older engine rejects this field, so the default value is not sent.
    const body = encode({ queue, worker, max, ...(environment === "production" ? {} : { environment }) });
    const call = { body, query: { wait: "30s" }, key: this.#pollKey, retryForMs, signal };
    const { tasks } = await this.#connection.call<{ tasks: Order[] }>(["tasks", "poll"], call);
    this.#pollKey = randomUUID();
    return tasks;
  }

  async #takeTasks(stop: AbortSignal): Promise<void> {
    const room = this.#options.concurrency - this.#running.size;
    if (room === 0) {
      await new Promise<void>((resolve) => (this.#onRoom = resolve));
      // The tasks in one batch of reports end together. Yielding here lets a single poll replace them all.
      return sleep(0);
    }
    try {
      for (const order of await this.#poll(Math.min(room, POLL_LENGTH_MAX), 5000, stop)) {
        const started = this.#runTask(new Lease(order)).finally(() => {
          this.#running.delete(started);
          this.#onRoom?.();
        });
        this.#running.add(started);
      }
    } catch (error) {
      if (stop.aborted) return;
      if (!isTransient(error)) throw error;
      console.warn(`stepwell: still trying to poll the queue ${this.#options.queue}: ${error}`);
    }
  }

  async #runTask(lease: Lease): Promise<void> {
    const { id, name, runId, heartbeatMs } = lease.task;
    const beat = async (): Promise<void> => {
      if (await this.#reports.heartbeat(lease)) lease.stop.abort(new Error("the task was cancelled"));
    };
    const heartbeatTimer = setInterval(beat, Math.min(heartbeatMs / 3, 10_000));
    try {
      let refusal = await this.#reports.send(id, await this.#attempt(lease));
      if (refusal && refusal.code !== "LEASE_EXPIRED") {
        refusal = await this.#reports.send(id, failureFields(new NonRetryableError(refusal.message)));
      }
      if (refusal) console.warn(`stepwell: the report on the task ${name} of run ${runId} was refused: ${refusal}`);
    } finally {
      clearInterval(heartbeatTimer);
    }
  }

  /** Runs the task's function, and returns the JSON fields of the report on its outcome. */
  async #attempt(lease: Lease): Promise<string> {
    const { tasks } = this.#options;
    const { task } = lease;
    try {
      if (!Object.hasOwn(tasks, task.name)) throw new Error(`this worker has no function for the task "${task.name}"`);
      const output = await tasks[task.name](task);
      try {
        return `"type":"complete","output":${encode(output)}`;
      } catch (error) {
        throw new NonRetryableError(`the output of the task is not JSON: ${(error as Error).message}`);
      }
    } catch (error) {
      if (lease.latestProgress !== lease.reportedProgress) await this.#reports.heartbeat(lease, Infinity);
      return failureFields(error);
    }
  }
}
