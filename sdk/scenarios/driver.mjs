// Drives the TypeScript SDK in the scenarios of cli/tests/e2e/sdks.rs.

import { argv } from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { AlreadyStartedError, ApiError, Client, RunFailedError } from "stepwell/client";
import { NonRetryableError, RetryAfterError, Worker } from "stepwell/worker";

const tasks = {
  echo: ({ input }) => input,
  flaky({ attempt, progress, setProgress, idempotencyKey }) {
    if (attempt > 1) return progress;
    setProgress(idempotencyKey);
    throw new RetryAfterError("not yet", 1);
  },
  throw: () => Promise.reject(new Error("card declined")),
  refuse: () => Promise.reject(new NonRetryableError("no such user")),
  notJson: () => ({ a: new Set([1]) }),
  huge: () => "x".repeat(17 * 2 ** 20),
  hold({ attempt, progress, setProgress, input, signal, runId }) {
    if (attempt > 1) return progress;
    setProgress("held");
    signal.addEventListener("abort", () => console.log(`cancelled ${runId}`));
    return sleep(input, "done", { signal });
  },
};

async function perform(client, operation, name, value) {
  const target = { workflowId: name };
  switch (operation) {
    case "run":
      return client.run(name, value);
    case "start":
      return (await client.start("evaluate", value, { workflowId: name, runTimeout: 300_000 })).id;
    case "result":
      return client.result(target);
    case "signal":
      return client.signal(target, "go", value);
    case "cancel":
      return (await client.cancel(target, value)).workflowId;
    case "approve":
    case "reject": {
      const first = await client.approvals((await client.get(target)).id).next();
      return (await client[operation](first.value.id, value)).status;
    }
    case "list": {
      const ids = [];
      for await (const run of client.listRuns({ workflow: name })) {
        ids.push(run.id);
        if (ids.length === value) break;
      }
      return ids;
    }
  }
}

function describe(error) {
  if (error instanceof AlreadyStartedError) return { alreadyStarted: error.runId };
  if (error instanceof RunFailedError) return { runFailed: error.run.status };
  if (error instanceof ApiError) return { refused: error.code };
  throw error;
}

const [operation, name, value] = argv.slice(2);
if (operation === "worker") {
  await new Worker({ queue: "jobs", tasks, concurrency: Number(name), environment: value }).run();
} else {
  const outcome = perform(new Client(), operation, name, JSON.parse(value));
  console.log(JSON.stringify(await outcome.then((ok = null) => ({ ok }), describe)));
}
