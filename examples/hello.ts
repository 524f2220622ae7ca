import { workflow } from "stepwell";

export default workflow<{ name?: string } | null>(
  { name: "hello", triggers: [{ event: "hello" }] },
  async ({ input, step }) => {
    const greeting = await step.run("greet", () => `Hello, ${input?.name ?? "world"}!`);
    // The run holds no executor while it sleeps, and wakes even if everything restarts meanwhile.
    await step.sleep("pause", "100ms");
    await step.run("announce", () => console.log(greeting));
    return { greeting };
  },
);
