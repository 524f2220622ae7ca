import { ChildFailedError, type Context, RefusedError, workflow } from "stepwell";

const define = (name: string, body: (context: Context) => unknown) => workflow({ name }, body);

function describe(error: unknown) {
  if (error instanceof ChildFailedError) return { failed: error.code, status: error.status, runId: error.runId };
  if (error instanceof RefusedError) return { refused: error.code, runId: error.runId };
  throw error;
}

const fibonacci = define("fibonacci", async ({ input, step }) => {
  if (input < 2) return input;
  const [one, other] = await Promise.all([1, 2].map((less) => step.call("part", fibonacci, input - less)));
  return one + other;
});

export default [
  fibonacci,

  // Makes the calls in its input concurrently.
  define("calls", ({ input, step }) =>
    Promise.all(input.map(({ to, input, ...options }) => step.call("call", to, input, options).catch(describe))),
  ),

  // Stays open until a signal says how to end.
  define("gate", async ({ step, run }) => {
    const ending = await step.waitForSignal("end");
    if (ending === "fail") throw new Error("told to fail");
    return ending === "continue" ? run.continueAsNew() : ending;
  }),

  define("double", ({ input }) => input * 2),
  define("second-try", ({ run }) => (run.attempt < 2 ? Promise.reject(new Error("not yet")) : run.parentRunId)),

  // Stays on its executor for about as long as the child takes, so the child ends before, as or after the run suspends.
  define("racer", async ({ input, step }) => {
    const work = step.run("work", () => new Promise((end) => setTimeout(end, input)));
    return (await Promise.all([step.call("child", "double", input), work]))[0];
  }),

  define("family", async ({ input, step }) => {
    await step.start("detached", "gate", null, { workflowId: `${input}-detached` });
    await Promise.race([
      step.call("awaited", "calls", [{ to: "gate", workflowId: `${input}-grandchild` }], { workflowId: `${input}-child` }),
      step.waitForSignal("leave"),
    ]);
  }),

  define("brood", async ({ input, step }) => {
    const doubles = await Promise.all(Array.from({ length: input }, (_, index) => step.call("child", "double", index)));
    return doubles.filter((double, index) => double === index * 2).length;
  }),

  define("listener", async ({ step }) => {
    const heard = [await step.waitForEvent("news")];
    for (let item; (item = await step.waitForSignal("item")) !== "end"; ) heard.push(item);
    return [...heard, await step.waitForEvent("news", { timeout: 1 })];
  }),

  workflow({ name: "reporter", triggers: [{ event: "news" }] }, ({ input }) => input),

  define("sender", async ({ input, step }) => {
    await step.emit("emit", "news", input.body);
    for (const [index, target] of input.targets.entries()) {
      await step.signal("signal", target, "item", index);
      await step.sleep("resume", 5);
    }
    await step.signal("signal", input.targets[0], "item", input.body);
  }),

  define("misdirected", ({ input, step }) =>
    Promise.all(input.map((target) => step.signal("signal", target, "item").catch(describe))),
  ),
];
