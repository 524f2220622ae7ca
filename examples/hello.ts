import { workflow } from "stepwell";

export default workflow<{ name?: string } | null>(
  { name: "hello", triggers: [{ event: "hello" }] },
  async ({ input, step }) => {
    const greeting = await step.run("greet", () => `Hello, ${input?.name ?? "world"}!`);
    // The run occupies no executor while it sleeps, and it wakes up even if every service restarts in the meantime.
    await step.sleep("pause", "100ms");
    await step.run("announce", () => console.log(greeting));
    return { greeting };
  },
);
