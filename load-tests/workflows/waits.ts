import { type Context, workflow } from "stepwell";

const define = (name: string, body: (context: Context<number>) => unknown) => workflow<number>({ name }, body);

/** Changed by the benchmark, to make a version that fails and one that works. */
const FAULTY = false;

export const long = define("long", async ({ input, step }) => {
  let sum = 0;
  for (let done = 0; done < input; done++) {
    sum = await step.run("add", () => sum + 1);
    await step.sleep("wait", "1ms");
  }
  return sum;
});

export const signalled = define("signalled", ({ step }) => step.waitForSignal("go"));

export const listening = define("listening", ({ input, step }) => step.waitForEvent("paid", { match: { id: input } }));

export const entity = define("entity", async ({ run, step }) => {
  let total = 0;
  run.onUpdate("add", (amount: number) => step.run("add", () => total + amount).then((sum) => (total = sum)));
  run.onQuery("total", () => total);
  await step.waitForSignal("close");
});

export const counter = define("counter", ({ step, state }) => step.run("count", () => state.increment("runs")));

export const leaf = define("leaf", ({ input, step }) => step.run("echo", () => input));

export const parent = define("parent", async ({ input, step }) => {
  const results = await Promise.all(Array.from({ length: input }, (_, index) => step.call("child", leaf, index)));
  return results.filter((result, index) => result === index).length;
});

export const fragile = define("fragile", async ({ input, step }) => {
  const first = await step.run("first", () => input);
  if (FAULTY) throw new Error("a faulty version");
  return step.run("second", () => first);
});

export const limited = workflow<number>({ name: "limited", concurrency: 5, triggers: [{ event: "limited" }] }, ({ input, step }) =>
  step.run("echo", () => input),
);

export const resumed = define("resumed", async ({ input, step }) => {
  let sum = 0;
  for (let done = 0; done < input; done++) sum = await step.run("add", () => sum + 1);
  await step.waitForSignal("go");
  return sum;
});
