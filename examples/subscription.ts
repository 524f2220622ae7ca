import { type Duration, workflow } from "stepwell";
import { post } from "./service.ts";

interface Subscription {
  /** The base URL of the billing service. */
  api: string;
  customer: string;
  seats: number;
  period?: Duration;
  /** The number of invoices sent so far. */
  invoices?: number;
}

// A subscription lasts for years as a chain of runs, so address it by its workflow id:
// `/v1/workflow-ids/subscription-CUSTOMER`, followed by `/queries/status`, `/updates/seats` or `/signals/cancel`.
export default workflow<Subscription>(
  { name: "subscription", workflowId: "subscription-{input.customer}" },
  async ({ input, step, run }) => {
    const { api, customer, period = "30d" } = input;
    let { seats, invoices = 0 } = input;

    run.onQuery("status", () => ({ seats, invoices }));
    run.onUpdate<number>("seats", (count) => (seats = count), {
      validate: (count) => Number.isInteger(count) && count > 0,
    });
    // All billing periods share one wait, because a wait that loses a `Promise.race` stays open.
    const cancelled = step.waitForSignal("cancel").then(() => true);

    do {
      // The invoice is built outside the step, so that every attempt sends the same body even if an update arrives
      // between attempts.
      const invoice = { customer, seats, number: invoices + 1 };
      await step.run("invoice", ({ idempotencyKey }) => post(`${api}/invoices`, idempotencyKey, invoice));
      invoices++;

      if (await Promise.race([cancelled, step.sleep("period", period)])) {
        await step.run("close", ({ idempotencyKey }) => post(`${api}/closures`, idempotencyKey, { customer }));
        return { invoices };
      }
    } while (invoices % 12 !== 0 && !run.continueAsNewSuggested);

    // The next run has an empty history and the latest code.
    return run.continueAsNew({ ...input, seats, invoices });
  },
);
