import { workflow } from "stepwell";

// `worker.py` has the task's function. Repeating it is harmless, so another worker takes over if one dies.
export default workflow<{ email: string; name: string }[]>({ name: "save-contacts" }, async ({ input, step }) => {
  const saved = await step.task<number>("save contacts", { queue: "database", input, idempotent: true });
  return { saved };
});
