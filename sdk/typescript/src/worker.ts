// Taking tasks from a queue and running their functions.

import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { Connection, type ConnectionOptions, encode, mayPass } from "./connection.js";
import { Reports, failure } from "./reports.js";
import { Lease, NonRetryableError, type Order, type Task } from "./task.js";

export { NonRetryableError, RetryAfterError, type Task } from "./task.js";

const POLL_LENGTH_MAX = 1000;
const SIGNALS = ["SIGINT", "SIGTERM"];

export interface WorkerOptions extends ConnectionOptions {
  queue: string;
  /** The function for each `step.task(name)`. None may block the event loop, which sends the heartbeats. */
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- Each function names its own input.
  tasks: Record<string, (task: Task<any>) => unknown>;
  /** The default is 16. */
  concurrency?: number;
  /** For runs and errors to show. The default is the host's name and the process id. */
  name?: string;
  /** With `"test"` it takes only the tasks of test runs. By default it takes only those of production runs. */
  environment?: "production" | "test";
}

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

  /** Serves until `signal` fires, or with none until SIGINT or SIGTERM. Then it finishes the tasks that it has. */
  async run({ signal }: { signal?: AbortSignal } = {}): Promise<void> {
    const own = new AbortController();
    const onSignal = (): void => {
      own.abort();
      // So that a second signal ends the process.
      for (const name of SIGNALS) process.off(name, onSignal);
    };
    for (const name of signal ? [] : SIGNALS) process.on(name, onSignal);
    const stop = signal ?? own.signal;
    try {
      while (!stop.aborted) await this.#takeTasks(stop);
    } finally {
      onSignal();
      // The poll that was broken off may have taken some.
      const unbegun = await this.#poll(0, 0).catch(() => []);
      await Promise.all([...unbegun.map(({ id }) => this.#reports.send(id, '"type":"release"')), ...this.#running]);
    }
  }

  async #poll(max: number, patienceMs: number, signal?: AbortSignal): Promise<Order[]> {
    const { queue, name: worker, environment } = this.#options;
    // An engine that is not upgraded yet refuses the field, so the default is left out.
    const body = encode({ queue, worker, max, ...(environment === "production" ? {} : { environment }) });
    const call = { body, query: { wait: "30s" }, key: this.#pollKey, patienceMs, signal };
    const { tasks } = await this.#connection.call<{ tasks: Order[] }>(["tasks", "poll"], call);
    this.#pollKey = randomUUID();
    return tasks;
  }

  async #takeTasks(stop: AbortSignal): Promise<void> {
    const room = this.#options.concurrency - this.#running.size;
    if (room === 0) {
      await new Promise<void>((resolve) => (this.#onRoom = resolve));
      // The tasks of one report end together, and one poll replaces them all.
      return sleep(0);
    }
    try {
      for (const order of await this.#poll(Math.min(room, POLL_LENGTH_MAX), 5000, stop)) {
        const begun = this.#carryOut(new Lease(order)).finally(() => {
          this.#running.delete(begun);
          this.#onRoom?.();
        });
        this.#running.add(begun);
      }
    } catch (error) {
      if (stop.aborted) return;
      if (!mayPass(error)) throw error;
      console.warn(`stepwell: still trying to poll the queue ${this.#options.queue}: ${error}`);
    }
  }

  async #carryOut(lease: Lease): Promise<void> {
    const { id, name, runId, heartbeatMs } = lease.task;
    const beat = async (): Promise<void> => {
      if (await this.#reports.heartbeat(lease)) lease.stop.abort(new Error("the task was cancelled"));
    };
    const heart = setInterval(beat, Math.min(heartbeatMs / 3, 10_000));
    try {
      let refusal = await this.#reports.send(id, await this.#attempt(lease));
      if (refusal && refusal.code !== "LEASE_EXPIRED") {
        refusal = await this.#reports.send(id, failure(new NonRetryableError(refusal.message)));
      }
      if (refusal) console.warn(`stepwell: the report on the task ${name} of run ${runId} was refused: ${refusal}`);
    } finally {
      clearInterval(heart);
    }
  }

  /** Gives the fields of its report. */
  async #attempt(lease: Lease): Promise<string> {
    const [{ tasks }, { task }] = [this.#options, lease];
    try {
      if (!Object.hasOwn(tasks, task.name)) throw new Error(`this worker has no function for the task "${task.name}"`);
      const output = await tasks[task.name](task);
      try {
        return `"type":"complete","output":${encode(output)}`;
      } catch (error) {
        throw new NonRetryableError(`the output of the task is not JSON: ${(error as Error).message}`);
      }
    } catch (error) {
      if (lease.noted !== lease.reported) await this.#reports.heartbeat(lease, Infinity);
      return failure(error);
    }
  }
}
