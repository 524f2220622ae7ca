import { workflow } from "stepwell";

export default [
  workflow({ name: "brief", triggers: [{ event: "shared" }] }, ({ input }) => input.length),

  workflow({ name: "patient", triggers: [{ event: "shared" }] }, async ({ input, step }) => {
    await step.waitForSignal("go");
    return input.length;
  }),

  workflow({ name: "mended" }, async ({ step }) => {
    const kept = await step.run("large", () => `${crypto.randomUUID()}${"x".repeat(100_000)}`);
    await step.waitForSignal("go");
    return kept.slice(0, 36);
  }),
];
