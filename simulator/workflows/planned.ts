// Workflows that do what their input says. The simulator makes that up in `plans.rs`.

import { CancelledError, type Context, type StepOptions, type Try, workflow } from "stepwell";

interface Plan {
  /** Only one run may begin with it. */
  tag: string;
  key: number;
  deeds: Deed[];
}

interface Deed {
  does: string;
  /** No other deed of the simulation has it. */
  name: string;
  ms: number;
  /** What it means depends on the deed. */
  variant: boolean;
  workflow: string;
  branches: Deed[][];
}

/** A step's name, and the number that it gave. */
type Result = [string, number];

const draw = () => Math.floor(Math.random() * 1e9);

async function follow({ input, step, run, state, secrets }: Context<Plan | null>) {
  const results: Record<string, number> = {};
  run.onQuery("results", () => results);
  run.onUpdate("draw", (name: string) => step.run(name, draw));

  const begin = ({ does, name, ms, variant, workflow, branches }: Deed, after?: Result): Promise<unknown> => {
    const options: StepOptions = { retries: 2, backoff: ms, timeout: "3s" };
    const request = async (kind: string, init: RequestInit) => {
      const answer = await fetch(`http://outside.test/${kind}/${run.id}/${name}`, init);
      if (!answer.ok) throw new Error("the outside world refused");
      return draw();
    };
    // It tells what the code had been given, which must be committed by the time it arrives.
    const body = JSON.stringify(after ?? null);
    const keyed = (kind: string, { idempotencyKey }: Try) =>
      request(kind, { method: "POST", headers: { "Idempotency-Key": idempotencyKey }, body });
    const inner = { tag: `${run.id}/${name}`, key: ms % 2, deeds: branches[0] ?? [] };
    const deeds: Record<string, () => Promise<unknown>> = {
      compute: () => step.run(name, () => (console.log(name), draw())),
      large: () => step.run(name, () => "x".repeat(40_000)),
      read: () => step.run(name, () => request("read", {}), options),
      once: () => step.run(name, () => request("once", { method: "POST", body }), { timeout: "3s", backoff: ms }),
      keyed: () => step.run(name, (attempt) => keyed("keyed", attempt), options),
      undoable: () => step.run(name, draw, { ...options, undo: (_, attempt) => keyed("undo", attempt) }),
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
      task: () => step.task(name, { ...options, queue: "jobs", input: variant, idempotent: variant, heartbeat: "2s" }),
      call: () => step.call(name, workflow, inner),
      start: () => step.start(name, workflow, inner),
      emit: () => (variant ? step.emit(name, "free", inner) : step.emit(name, "news", { variant })),
      ping: () => step.signal(name, { runId: run.parentRunId ?? run.id }, "ping", inner.tag),
      respond: () => step.respond(name, { body: name }),
      memo: async () => run.upsertMemo({ [name]: ms }),
      all: () => Promise.all(branches.map(perform)),
      race: () => Promise.race(branches.map(perform)),
    };
    const deed = deeds[does];
    if (!deed) throw new Error(`there is no deed ${does}`);
    return deed();
  };

  const perform = async (deeds: Deed[]) => {
    let last: Result | undefined;
    for (const deed of deeds) {
      if (deed.does === "fail") throw new Error("as planned");
      if (deed.does === "continue") await run.continueAsNew({ ...input, deeds: deed.branches[0] });
      const result = await begin(deed, last).catch((error) => {
        if (error instanceof CancelledError && !deed.variant) throw error;
      });
      if (typeof result === "number") last = [deed.name, (results[deed.name] = result)];
    }
  };

  await perform(input?.deeds ?? []);
  return results;
}

export default [
  workflow({ name: "free", triggers: [{ event: "free" }] }, follow),
  workflow({ name: "limited", triggers: [{ event: "limited" }], concurrency: 2 }, follow),
  workflow({ name: "keyed", triggers: [{ event: "keyed" }], concurrency: { limit: 1, key: "{input.key}" } }, follow),
  workflow({ name: "throttled", triggers: [{ event: "throttled" }], throttle: { limit: 1, period: "400ms" } }, follow),
  workflow({ name: "ticking", triggers: [{ name: "tick", every: "3s", catchUp: "all" }] }, follow),
];
