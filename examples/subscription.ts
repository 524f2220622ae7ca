import { type Duration, workflow } from "stepwell";
import { post } from "./service.ts";

interface Subscription {
  /** The base URL of the billing service. */
  api: string;
  customer: string;
  seats: number;
  period?: Duration;
  /** How many were sent so far. */
  invoices?: number;
}

// It lives for years as a chain of runs, so address it by `/v1/workflow-ids/subscription-CUSTOMER`, followed by
// `/queries/status`, `/updates/seats` or `/signals/cancel`.
export default workflow<Subscription>(
  { name: "subscription", workflowId: "subscription-{input.customer}" },
  async ({ input, step, run }) => {
    const { api, customer, period = "30d" } = input;
    let { seats, invoices = 0 } = input;

    run.onQuery("status", () => ({ seats, invoices }));
    run.onUpdate<number>("seats", (wanted) => (seats = wanted), {
      validate: (wanted) => Number.isInteger(wanted) && wanted > 0,
    });
    // One wait serves every round, since a wait that has lost a race stays open.
    const cancelled = step.waitForSignal("cancel").then(() => true);

    do {
      // Made outside the step, so that every try sends the same, even if an update comes between them.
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
