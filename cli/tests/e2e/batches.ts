import { type Context, FatalError, workflow } from "stepwell";

const FIXED = false;

// The input says how the run ends.
async function job({ input, step }: Context) {
  const key = await step.run("key", ({ idempotencyKey }) => idempotencyKey);
  if (input === "wait") await step.waitForSignal("go");
  if (input === "fail") throw new Error("it failed");
  if (input === "fatal") throw new FatalError("it failed for good");
  if (input.url) await step.run("send", async () => (await fetch(input.url, { method: "POST" })).status);
  return key;
}

export default [
  workflow({ name: "import", triggers: [{ event: "import" }] }, async ({ input, step }) => {
    const row = await step.run("load", async () => (await fetch(input.url)).ok && input.row);
    const convert = () => {
      if (!FIXED || row !== input.row) throw new Error(`row ${input.row} cannot be converted`);
    };
    await step.run("convert", convert, { retries: 0 });
  }),

  // Each check has its own workflow name, so that no batch matches the runs of another check.
  ...["cancel", "terminate", "rerun", "paced", "skips", "doubtful", "child"].map((name) => workflow({ name }, job)),
  workflow({ name: "parent" }, ({ step }) => step.call("child", "child", "fatal")),
];
