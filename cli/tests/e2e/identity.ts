import { type Context, type RunOptions, workflow } from "stepwell";

// Stays open until a signal says how to end.
async function gate({ step }: Context) {
  const ending = await step.waitForSignal("end");
  if (ending === "fail") throw new Error("told to fail");
  return ending;
}

const declared = (name: string, options: RunOptions) =>
  workflow({ name, triggers: [{ event: name }], workflowId: `${name}-{input.order.id}`, ...options }, gate);

export default [
  workflow({ name: "gate" }, gate),
  declared("plain", {}),
  declared("shared", { conflictPolicy: "use_existing" }),
  declared("latest", { conflictPolicy: "terminate_existing" }),
  declared("once", { reusePolicy: "reject_duplicate" }),
  declared("mended", { reusePolicy: "allow_duplicate_failed_only" }),

  workflow({ name: "pair" }, async ({ step }) => [await step.waitForSignal("item"), await step.waitForSignal("item")]),

  workflow({ name: "noted" }, async ({ input, step, run }) => {
    if (input === "next") return;
    await step.waitForSignal("go");
    run.upsertMemo({ stage: "packed", draft: null });
    await step.waitForSignal("end");
    return run.continueAsNew("next");
  }),

  workflow({ name: "countdown" }, async ({ input, step, run }) => {
    await step.sleep("tick", "50ms");
    return input > 0 ? run.continueAsNew(input - 1) : run.firstRunId;
  }),

  // Fails until it reaches the attempt that its input names.
  workflow({ name: "stubborn" }, async ({ input, step, run }) => {
    const key = await step.run("key", ({ idempotencyKey }) => idempotencyKey);
    if (run.attempt < input) throw new Error(key);
    return key;
  }),

  workflow({ name: "key" }, ({ step }) => step.run("key", ({ idempotencyKey }) => idempotencyKey)),
  workflow({ name: "hasty", runTimeout: "100ms" }, gate),
];
