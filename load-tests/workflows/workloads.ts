import { type Steps, workflow } from "stepwell";

interface Input {
  n: number;
  /** Where `http3` posts. */
  sink?: string;
}

// Each workflow accepts a number, and returns it with 1 added for each step.
const define = (name: string, body: (input: Input, step: Steps) => Promise<number>) =>
  workflow<Input>({ name, triggers: [{ event: name }] }, ({ input, step }) => body(input, step));

const sequence = (count: number) => async ({ n }: Input, step: Steps) => {
  for (let done = 0; done < count; done++) n = await step.run("add", () => n + 1);
  return n;
};

export const steps3 = define("steps3", sequence(3));
export const steps100 = define("steps100", sequence(100));

export const fanout = define("fanout", async ({ n }, step) => {
  const results = await Promise.all(Array.from({ length: 100 }, (_, index) => step.run("add", () => index + 1)));
  return n + Math.max(...results);
});

export const http3 = define("http3", async ({ n, sink }, step) => {
  for (let done = 0; done < 3; done++) {
    n = await step.run("add", async ({ idempotencyKey }) => {
      const answer = await fetch(String(sink), { method: "POST", headers: { "Idempotency-Key": idempotencyKey }, body: `${n}` });
      return n + Number(await answer.text());
    });
  }
  return n;
});

export const tasks3 = define("tasks3", async ({ n }, step) => {
  for (let done = 0; done < 3; done++) n = await step.task("echo", { queue: "jobs", input: n + 1 });
  return n;
});

export const sleeper = workflow({ name: "sleeper" }, ({ step }) => step.sleep("nap", "1h"));
