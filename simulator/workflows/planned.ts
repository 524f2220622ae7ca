// Workflows that carry out the plan in their input. The simulator generates the plans in `plans.rs`.

import { CancelledError, type Context, type StepOptions, type Try, workflow } from "stepwell";

interface Plan {
  /** Identifies the start request. Only one run may start with this tag. */
  tag: string;
  key: number;
  /** The piece of work that a child or an emitted run is a part of. */
  job?: string;
  emitted?: boolean;
  /** The operations to perform, in order. */
  deeds: Operation[];
}

type Key = "none" | "own" | "random";

interface Operation {
  does: string;
  /** A name that is unique in the simulation. */
  name: string;
  ms: number;
  /** Selects between two behaviours, which depend on the kind of operation. */
  variant: boolean;
  /** Which Idempotency-Key the step sends, and which its undo sends. */
  keys: [Key, Key];
  onError: "ignore" | "throw" | "wrap";
  workflow: string;
  branches: Operation[][];
}

/** A step's name, and the number that the step returned. */
type Result = [string, number];

const draw = () => Math.floor(Math.random() * 1e9);

async function followPlan({ input, step, run, state, secrets }: Context<Plan | null>) {
  const results: Record<string, number> = {};
  run.onQuery("results", () => results);
  run.onUpdate("draw", (name: string) => step.run(name, draw));

  // The job stays the same through retries and resets. A rerun is a new job.
  const job = run.parentRunId || input?.emitted ? input?.job : run.firstRunId;

  const start = ({ does, name, ms, variant, keys, workflow, branches }: Operation, after?: Result): Promise<unknown> => {
    const options: StepOptions = { backoff: ms };
    const request = async (kind: string, init: RequestInit) => {
      const answer = await fetch(`http://outside.test/${kind}/${run.id}/${job}/${name}`, init);
      if (!answer.ok) throw new Error("the outside world refused");
      return draw();
    };
    // `after` is the last result that the code received, which must be committed by the time the request arrives.
    const sendEffect = (kind: string, key: Key, { idempotencyKey }: Try, charge?: number) =>
      request(kind, {
        method: ms % 3 ? "POST" : "PATCH",
        headers: key === "none" ? {} : { "Idempotency-Key": key === "own" ? idempotencyKey : crypto.randomUUID() },
        body: JSON.stringify({ after, charge }),
      });
    const sendEffectAndThrow = (kind: string) => async (attempt: Try) => {
      const result = await sendEffect(kind, keys[0], attempt);
      if (variant && attempt.attempt === 1 && run.id === run.firstRunId) throw new Error("the answer cannot be parsed");
      return result;
    };
    const undo = (charge: number | undefined, attempt: Try) => sendEffect("refund", keys[1], attempt, charge);
    const inner = { tag: `${run.id}/${name}`, key: ms % 2, job, deeds: branches[0] ?? [] };
    const retry = variant ? { maximumAttempts: 2, initialInterval: `${ms + 1}ms` } : undefined;
    const operations: Record<string, () => Promise<unknown>> = {
      compute: () => step.run(name, () => (console.log(name), draw())),
      large: () => step.run(name, () => "x".repeat(40_000)),
      read: () => step.run(name, () => request("read", {}), options),
      pay: () => step.run(name, (attempt) => sendEffect("pay", keys[0], attempt), options),
      library: () =>
        step.run(name, (attempt) => sendEffect("pay", keys[0], attempt).catch(() => sendEffect("pay", keys[0], attempt)), options),
      throws: () => step.run(name, sendEffectAndThrow("pay"), options),
      undoable: () => step.run(name, sendEffectAndThrow("charge"), { ...options, undo }),
      model: () => step.run(name, (attempt) => sendEffect("model", "none", attempt), { ...options, idempotent: true }),
      flaky: () => step.run(name, ({ attempt }) => (attempt > 1 ? draw() : Promise.reject(new Error("not yet"))), options),
      rated: () => step.run(name, draw, { rateLimit: { limit: 1, period: "300ms", key: "rated" } }),
      secret: () => step.run(name, async () => (await secrets.get("TOKEN")).length),
      count: () => step.run(name, () => state.increment("count", 1)),
      total: () => step.run(name, () => state.get("count")),
      sleep: () => step.sleep(name, ms),
      signal: () => step.waitForSignal("ping", { timeout: ms }),
      closing: () => step.waitForSignal("close"),
      event: () => step.waitForEvent(name, { event: "news", match: { variant }, timeout: ms }),
      approval: () => step.approval(name, { timeout: ms + 1 }),
      task: () => 
        step.task(name, { ...options, queue: "jobs", input: { job, idempotent: variant }, idempotent: variant, heartbeat: "2s" }),
      call: () => step.call(name, workflow, inner, { retry }),
      start: () => step.start(name, workflow, inner),
      emit: () => (variant ? step.emit(name, "free", { ...inner, emitted: true }) : step.emit(name, "news", { variant })),
      ping: () => step.signal(name, { runId: run.parentRunId ?? run.id }, "ping", inner.tag),
      respond: () => step.respond(name, { body: name }),
      memo: async () => run.upsertMemo({ [name]: ms }),
      all: () => Promise.all(branches.map(perform)),
      race: () => Promise.race(branches.map(perform)),
    };
    const operation = operations[does];
    if (!operation) throw new Error(`there is no deed ${does}`);
    return operation();
  };

  const perform = async (operations: Operation[]) => {
    let last: Result | undefined;
    for (const operation of operations) {
      if (operation.does === "fail") {
        // Some runs fail only the first time, so that their retries and resets get to complete.
        if (operation.variant && run.id !== run.firstRunId) continue;
        throw new Error("as planned");
      }
      if (operation.does === "continue") await run.continueAsNew({ ...input, deeds: operation.branches[0] });
      const result = await start(operation, last).catch((error) => {
        if (error instanceof CancelledError ? !operation.variant : operation.onError === "throw") throw error;
        if (operation.onError === "wrap") throw new Error(operation.variant ? `as planned: ${error.message}` : "as planned");
      });
      if (typeof result === "number") last = [operation.name, (results[operation.name] = result)];
    }
  };

  await perform(input?.deeds ?? []);
  return results;
}

const stepDefaults = { retries: 2, timeout: "3s" };

export default [
  workflow({ name: "free", stepDefaults, triggers: [{ event: "free" }] }, followPlan),
  workflow({ name: "limited", stepDefaults, triggers: [{ event: "limited" }], concurrency: 2 }, followPlan),
  workflow({ name: "keyed", stepDefaults, triggers: [{ event: "keyed" }], concurrency: { limit: 1, key: "{input.key}" } }, followPlan),
  workflow({ name: "throttled", stepDefaults, triggers: [{ event: "throttled" }], throttle: { limit: 1, period: "400ms" } }, followPlan),
  workflow({ name: "ticking", stepDefaults, triggers: [{ name: "tick", every: "3s", catchUp: "all" }] }, followPlan),
];
