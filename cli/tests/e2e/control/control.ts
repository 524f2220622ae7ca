import { type Context, NonRetryableError, workflow } from "stepwell";

// A step that POSTs the results so far to the ledger's `/<name>` with its idempotency key. The fields change that.
interface Item {
  name: string;
  /** How the ledger responds. */
  do?: string;
  /** How the ledger responds at `/undo-<name>`, which receives the step's result. */
  undo?: string;
  /** The name to pass to `step.idempotencyKey`, or `none` to send no key from the step or its undo. */
  key?: string;
  /** The step passes its abort signal to `fetch`. */
  heeds?: boolean;
  /** The step reads `/before-<name>`, and waits for its abort signal before it sends. */
  lingers?: boolean;
  /** The step throws after it has received the response. */
  throws?: boolean;
  /** If the step fails, the name of its error is used as its result. */
  optional?: boolean;
  options?: object;
  sleep?: string;
  signal?: boolean;
  approval?: boolean;
  child?: Plan;
}

interface Plan {
  url: string;
  /** The steps in an inner array run concurrently. */
  steps: (Item | Item[])[];
  /** After an error, the workflow sends the error's name to `/clean-up`, and then does this. */
  after?: "throw" | "wrap" | "return";
}

async function send(url: string, key: string | undefined, body: unknown, signal?: AbortSignal) {
  const headers = key ? { "Idempotency-Key": key } : {};
  const answer = await fetch(url, { method: "POST", headers, body: JSON.stringify(body ?? null), signal });
  if (!answer.ok) throw new (answer.status >= 500 ? Error : NonRetryableError)(`status ${answer.status}`);
}

function perform({ input: { url }, step }: Context<Plan>, item: Item, body: unknown) {
  const { name } = item;
  if (item.sleep) return step.sleep(name, item.sleep);
  if (item.signal) return step.waitForSignal(name);
  if (item.approval) return step.approval(name);
  if (item.child) return step.call(name, "plan", { url, ...item.child });

  const undo = (result, { idempotencyKey }) =>
    send(`${url}/undo-${name}?do=${item.undo}`, item.key === "none" ? undefined : idempotencyKey, result);
  const named = item.key && item.key !== "none" ? step.idempotencyKey(item.key) : undefined;
  const work = async ({ idempotencyKey, signal }) => {
    if (item.lingers) {
      const aborted = new Promise((resolve) => signal.addEventListener("abort", resolve));
      await Promise.all([fetch(`${url}/before-${name}`), aborted]);
    }
    await send(`${url}/${name}?do=${item.do ?? 200}`, item.key ? named : idempotencyKey, body, item.heeds && signal);
    if (item.throws) throw new Error("it threw");
    return `${name} done`;
  };
  return step.run(name, work, { backoff: 1, ...(item.undo && { undo }), ...item.options });
}

export const plan = workflow<Plan>({ name: "plan" }, async (context) => {
  const { input, step } = context;
  const results = [];
  const one = (item: Item) => {
    const result = perform(context, item, { results: [...results], now: Date.now(), random: Math.random() });
    return item.optional ? result.catch((error) => error.name) : result;
  };
  try {
    for (const item of input.steps) results.push(await (Array.isArray(item) ? Promise.all(item.map(one)) : one(item)));
    return results;
  } catch (error) {
    if (input.after) await step.run("clean up", (now) => send(`${input.url}/clean-up`, now.idempotencyKey, error.name));
    if (input.after === "return") return "handled";
    throw input.after === "wrap" ? new Error("it did not work") : error;
  }
});

// Each round sends every value that the code has seen outside steps, and waits for a signal. Null ends the run.
export const rounds = workflow<string>({ name: "rounds" }, async ({ input: url, step, run }) => {
  const seen = [];
  // A replay does not restore variables that steps set, so this counts the steps since the last replay.
  let sinceReplay = 0;
  for (let round = 1; ; round++) {
    seen.push([Date.now(), Math.random(), crypto.randomUUID(), run.historyLength, run.historyBytes]);
    const work = async ({ idempotencyKey }) => {
      await send(`${url}/round`, idempotencyKey, { seen, sinceReplay: ++sinceReplay });
      return round;
    };
    await step.run("round", work, { undo: (result, now) => send(`${url}/undo`, now.idempotencyKey, result) });
    await step.sleep("rest", "5ms");
    const next = await step.waitForSignal("next");
    if (next === null) return seen;
    seen.push(next);
  }
});
