import { ChildFailedError, RefusedError, workflow } from "stepwell";
import { get, post } from "./service.ts";

// A merchant gets one payout a day, however often the workflow is started. Only a failed payout can start again.
export const payout = workflow<{ api: string; merchant: string; day: string }>(
  { name: "payout", workflowId: "payout-{input.merchant}-{input.day}", reusePolicy: "allow_duplicate_failed_only" },
  async ({ input: { api, merchant, day }, step, run }) => {
    const { amount } = await step.run("load balance", () =>
      get<{ amount: number }>(`${api}/balances?${new URLSearchParams({ merchant, day })}`),
    );
    // The idempotency key is the workflow id, which stays the same in a second run. The step's own key would differ,
    // and the failed run may already have paid.
    const transfer = await step.run("transfer", () => post(`${api}/transfers`, run.workflowId!, { merchant, day, amount }));
    return transfer.id;
  },
);

// Start this workflow once, and it runs every night:
//   POST /v1/workflows/payouts/runs  { "input": { "api": "https://bank.example" }, "cron": "0 2 * * *" }
export const payouts = workflow<{ api: string }>(
  { name: "payouts", workflowId: "payouts-{input.api}" },
  async ({ input: { api }, step }) => {
    const day = await step.run("yesterday", () => new Date(Date.now() - 86_400_000).toISOString().slice(0, 10));
    const merchants = await step.run("list merchants", () => get<string[]>(`${api}/merchants`));

    // One merchant's failure does not hold up the others.
    const pay = async (merchant: string) => {
      try {
        await step.call(`pay ${merchant}`, payout, { api, merchant, day }, { conflictPolicy: "use_existing" });
        return "paid";
      } catch (error) {
        if (error instanceof ChildFailedError) return "failed";
        if (error instanceof RefusedError && error.code === "WORKFLOW_ID_REUSED") return "paid before";
        throw error;
      }
    };
    return Object.fromEntries(await Promise.all(merchants.map(async (merchant) => [merchant, await pay(merchant)])));
  },
);
