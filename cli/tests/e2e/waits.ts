import { type Context, workflow } from "stepwell";

const define = (name: string, body: (context: Context) => unknown) => workflow({ name }, body);

// Gathers `item` signals until one is "end".
async function gather({ step }: Context) {
  const items = [];
  for (let item; (item = await step.waitForSignal("item")) !== "end"; ) items.push(item);
  return items;
}

// Returns the items after the first update. Later updates continue to add to them.
function tally({ input, run }: Context) {
  const items = [...input];
  run.onQuery("items", () => items);
  return new Promise<unknown[]>((done) =>
    run.onUpdate("add", (item) => {
      done(items);
      return items.push(item);
    }),
  );
}

export default [
  define("gather", gather),
  define("unhurried", gather),

  define("busy", async (context) => {
    await context.step.run("work", async () => (await fetch(context.input)).status);
    return gather(context);
  }),

  workflow(
    {
      name: "cart",
      workflowId: "cart-{input.user}",
      triggers: [
        { event: "item.added", signal: "item", start: true },
        { event: "cart.closed", signal: "item" },
      ],
    },
    async ({ input, step }) => {
      const items = [];
      for (let event; (event = await step.waitForSignal("item")).item; ) items.push(event.item);
      return { first: input.item, items };
    },
  ),

  // Performs the waits in order. An entry with `signal` waits for a signal, and any other entry waits for an event.
  define("waits", async ({ input, step }) => {
    const results = [];
    for (const { name, signal, ...options } of input) {
      results.push(await (signal ? step.waitForSignal(name, options) : step.waitForEvent(name, options)));
    }
    return results;
  }),

  // Continues as new after every third signal.
  define("relay", async ({ input, step, run }) => {
    const items = [...input];
    for (let count = 0; count < 3; count++) {
      const item = await step.waitForSignal("item");
      if (item === "end") return items;
      items.push(item);
    }
    return run.continueAsNew(items);
  }),

  define("crowd", async ({ input, step }) => {
    const wait = () => step.waitForEvent(input.step, { event: input.event });
    const events = await Promise.all(Array.from({ length: input.waits }, wait));
    return events.filter((event) => event.text === "x".repeat(input.bytes)).length;
  }),

  define("approvals", ({ input, step }) => Promise.all(input.map(({ name, ...options }) => step.approval(name, options)))),

  define("account", async ({ step, run }) => {
    let total = 0;
    run.onQuery("total", (factor) => total * (factor ?? 1));
    run.onQuery("broken", () => {
      throw new Error("no answer");
    });
    run.onUpdate("add", async (amount: number) => {
      const booked = await step.run("book", () => amount);
      return (total += booked);
    }, {
      validate(amount) {
        if (amount < 0) throw new Error("the amount must be positive");
        return amount !== 0;
      },
    });
    run.onUpdate("broken", () => {
      throw new Error("no change");
    });
    run.onUpdate("slow", () => step.waitForSignal("release"));
    const bonus = await step.waitForSignal("close");
    return (total += bonus);
  }),

  define("stock", ({ input, step, run }) => {
    let left = input;
    run.onUpdate("take", (count: number) => (left -= count), { validate: (count) => count <= left });
    return step.waitForSignal("close");
  }),

  define("prompt-tally", async (context) => context.run.continueAsNew(await tally(context))),
  define("tally", async (context) => {
    const items = await tally(context);
    await context.step.run("report", () => items.length);
    return context.run.continueAsNew(items);
  }),

  define("talk", async ({ step }) => {
    console.log("before");
    await step.run("work", () => console.log("inside"));
    const answer = await step.waitForSignal("answer");
    console.log("after");
    return answer;
  }),

  define("announced", ({ input, run }) => {
    if (input === "fail") throw new Error("told to fail");
    return input === "continue" ? run.continueAsNew("x".repeat(40_000)) : input;
  }),
];
