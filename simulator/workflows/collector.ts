// A workflow that receives events as signals. It reads a few of them, and then ends as its input specifies.

import { type Context, workflow } from "stepwell";

interface Item {
  /** A tag that is unique in the simulation. */
  item: string;
  key: number;
  reads: number;
  ms: number;
  ends: "return" | "fail" | "continue";
}

export default workflow(
  {
    name: "collector",
    workflowId: "collector-{input.key}",
    triggers: [
      { event: "item", signal: "item", start: true },
      { event: "note", signal: "item" },
    ],
  },
  async ({ input, step, run }: Context<Item>) => {
    for (let read = 0; read < input.reads; read++) await step.waitForSignal("item", { timeout: input.ms });
    await step.sleep("linger", input.ms);
    if (input.ends === "fail") throw new Error("as planned");
    if (input.ends === "continue") await run.continueAsNew({ ...input, ends: "return" });
  },
);
