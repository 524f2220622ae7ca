import { type Context, OutcomeUnknown, workflow } from "stepwell";

const define = (name: string, body: (context: Context) => unknown) =>
  workflow({ name, triggers: [{ event: name }] }, body);

async function send({ url, keyed, ...init }, key?: string) {
  const answer = await fetch(url, { ...init, headers: { ...init.headers, ...(keyed && { "Idempotency-Key": key }) } });
  if (answer.status >= 500 || answer.status === 429) throw new Error(`status ${answer.status}`);
  return { status: answer.status, text: await answer.text(), redirected: answer.redirected };
}

// Runs one step for each request in the input.
async function requests({ input, step }: Context) {
  const results = [];
  for (const { options, ...request } of input) {
    const result = step.run("request", ({ idempotencyKey }) => send(request, idempotencyKey), { backoff: 1, ...options });
    results.push(await result.catch((error) => (error instanceof OutcomeUnknown ? "unknown" : error.message)));
  }
  return results;
}

export default [
  define("echo", ({ input, step }) => step.run("echo", () => input)),
  define("trigger", ({ run }) => run.trigger),

  define("requests", requests),
  workflow({ name: "reads", readOnly: true }, requests),

  define("stream", ({ input, step }) =>
    step.run("read", async () => {
      let bytes = 0;
      for await (const piece of (await fetch(input)).body) bytes += piece.length;
      return bytes;
    }),
  ),

  define("nap", async ({ input, step }) => {
    console.log("before");
    await step.run("work", () => console.warn("inside \u001b[2J"));
    await step.sleep("nap", input);
    console.log("after");
  }),

  define("flaky", ({ input, step }) =>
    step.run(
      "flaky",
      ({ attempt }) => {
        throw new Error(`try ${attempt} failed`);
      },
      input,
    ),
  ),

  define("large", async ({ input, step }) => {
    const value = await step.run("make", () => "x".repeat(input.bytes - 2));
    await step.sleep("resume", input.sleep ?? "50ms");
    return value;
  }),

  define("long", async ({ input, step }) => {
    let sum = 0;
    for (let index = 0; index < input; index++) sum += (await step.run("add", () => [index, "x".repeat(200)]))[0];
    await step.sleep("resume", "500ms");
    const parts = await Promise.all(Array.from({ length: input }, (_, index) => step.run("part", () => index)));
    return [sum, parts.every((part, index) => part === index)];
  }),

  define("evaluate", ({ input, step, run }) => new Function("step", "run", `return (async () => { ${input} })()`)(step, run)),
];
