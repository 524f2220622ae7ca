import { type Context, workflow } from "stepwell";

type Input = { url: string; key?: string };

const get = ({ input, step }: Context<Input>) => step.run("get", async () => (await fetch(input.url)).status);

export const pair = workflow<Input>({ name: "pair", concurrency: 2, triggers: [{ event: "pair" }] }, get);

export const busy = workflow<Input>({ name: "busy" }, get);

export const strict = workflow({ name: "strict", concurrency: { limit: 1, key: "{input.key}", whenFull: "refuse" } }, ({ step }) =>
  step.waitForSignal("go"),
);

export const spaced = workflow({ name: "spaced", throttle: { limit: 5, period: "1s" } }, ({ step }) => step.run("now", () => Date.now()));

export const polite = workflow({ name: "polite" }, ({ step }) =>
  step.run("now", () => Date.now(), { rateLimit: { limit: 5, period: 1000 } }),
);

export const countdown = workflow<number>({ name: "countdown", concurrency: 1 }, async ({ input, step }): Promise<number> => {
  return input === 0 ? 0 : 1 + (await step.call<number>("next", "countdown", input - 1));
});

export const count = workflow<number>({ name: "count" }, async ({ input, step }) => {
  for (let done = 0; done < input; done++) await step.run("one", () => 1);
});
