import { type Context, workflow } from "stepwell";

// Makes the calls in its input in one step, then fetches the URL if there is one, and returns the calls' results.
const calls = ({ input, step, state }: Context) =>
  step.run(
    "calls",
    async ({ attempt }) => {
      const results = [];
      for (const [method, ...rest] of input.calls) results.push((await state[method](...rest)) ?? null);
      if (input.url) await fetch(input.url);
      if (attempt <= input.failures) throw new Error(`try ${attempt} failed`);
      return results;
    },
    { retries: input.retries ?? 0, backoff: 1 },
  );

export default [
  workflow({ name: "store" }, calls),
  workflow({ name: "neighbour" }, calls),
  workflow({ name: "outside" }, ({ input: [method, ...rest], state }) => state[method](...rest)),

  workflow({ name: "counter" }, async ({ input, step, state }) => {
    for (const url of input) {
      await step.run("count", async () => {
        await state.increment("count");
        if (url) await fetch(url);
      });
    }
    return step.run("read", () => state.get("count"));
  }),
];
