import { OutcomeUnknown, type Steps, workflow } from "stepwell";

interface Order {
  ledger: string;
  name: string;
}

const post = async ({ ledger, name }: Order, kind: string, init: RequestInit = {}) =>
  (await fetch(`${ledger}/${kind}/${name}?delay=20`, { method: "POST", ...init })).ok;

const keyed = (step: Steps, order: Order, kind: string, body?: string) =>
  step.run(kind, ({ idempotencyKey }) => post(order, kind, { headers: { "Idempotency-Key": idempotencyKey }, body }), {
    retries: 20,
    backoff: "200ms",
    timeout: "15s",
  });

const pay = async (step: Steps, order: Order) => {
  const paid = await step.run("pay", () => post(order, "pay"), { backoff: "200ms", timeout: "15s" }).catch((error) => {
    // A clock that jumps can time out the attempt after its response has arrived.
    if (error instanceof OutcomeUnknown || error.name === "TimeoutError") return "unknown";
    throw error;
  });
  await step.sleep("settle", "20ms");
  await keyed(step, order, "receipt", String(paid));
};

// This workflow sends one request that must never be repeated, and one request that may be repeated.
export const payment = workflow<Order>({ name: "payment", triggers: [{ event: "payment" }] }, ({ input, step, run }) => {
  run.upsertMemo({ name: input.name });
  return pay(step, input);
});

// The ledger sees how many runs are between their first request and their last request.
export const guarded = workflow<Order>({ name: "guarded", concurrency: 5 }, async ({ input, step, run }) => {
  run.upsertMemo({ name: input.name });
  await keyed(step, input, "enter");
  await pay(step, input);
});

// This workflow computes for a long time, because the cores are shared with callers that offer ten times what is
// served, and with NATS, which syncs all of those triggers.
export const heavy = workflow<{ n: number }>({ name: "heavy", triggers: [{ event: "heavy" }] }, ({ input, step }) =>
  step.run("compute", () => {
    let sum = 0;
    for (let count = 0; count < 1_000_000; count++) sum += count % 2;
    return input.n + sum / 500_000;
  }),
);

export const alarm = workflow<number>({ name: "alarm" }, async ({ input, step }) => {
  await step.sleepUntil("wait", input);
  return Date.now() - input;
});

export const evaluate = workflow<string>({ name: "evaluate" }, ({ input, step }) =>
  new Function("step", `return (async () => { ${input} })()`)(step),
);
