import { workflow } from "stepwell";

// The task's function is in `worker.py`. The task is idempotent, so another worker takes over if a worker dies.
export default workflow<{ email: string; name: string }[]>({ name: "save-contacts" }, async ({ input, step }) => {
  const saved = await step.task<number>("save contacts", { queue: "database", input, idempotent: true });
  return { saved };
});
