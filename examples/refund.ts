import { FatalError, NonRetryableError, OutcomeUnknown, RetryAfterError, workflow } from "stepwell";

interface Request {
  /** The base URL of the payment service. */
  api: string;
  chargeId: string;
}

/** Refunds above this amount, in cents, need an approval. */
const APPROVAL_ABOVE = 50_000;

export default workflow<Request>(
  { name: "refund", triggers: [{ event: "refund.requested" }] },
  async ({ input, step }) => {
    // This step only reads, so it is retried after an error or a crash.
    const charge = await step.run("load charge", async () => {
      const answer = await fetch(`${input.api}/charges/${encodeURIComponent(input.chargeId)}`);
      if (answer.status === 404) throw new FatalError(`there is no charge ${input.chargeId}`);
      return (await checked(answer).json()) as { amount: number; email: string };
    });

    // The run is held until someone runs `stepwell approve` or `stepwell reject`.
    if (charge.amount > APPROVAL_ABOVE) {
      const message = `Refund ${charge.amount} cents of charge ${input.chargeId}?`;
      const { decision } = await step.approval("large refund", { message, timeout: "3d" });
      if (decision !== "approved") return { refund: null, decision };
    }

    // The idempotency key makes a repeat harmless, so this step is retried too.
    const refund = await step.run("refund", async ({ idempotencyKey }) => {
      const answer = await fetch(`${input.api}/refunds`, {
        method: "POST",
        headers: { "Content-Type": "application/json", "Idempotency-Key": idempotencyKey },
        body: JSON.stringify({ charge: input.chargeId, amount: charge.amount }),
      });
      return (await checked(answer).json()) as { id: string };
    });

    // This service accepts no idempotency key, so a message that may have been sent is not sent again.
    try {
      await step.run("notify", async () => {
        checked(await fetch(`${input.api}/messages`, { method: "POST", body: new URLSearchParams({ to: charge.email }) }));
      });
      return { refund: refund.id, notified: "yes" };
    } catch (error) {
      if (error instanceof OutcomeUnknown) return { refund: refund.id, notified: "perhaps" };
      throw error;
    }
  },
);

function checked(answer: Response): Response {
  const problem = `${answer.url} answered ${answer.status}`;
  if (answer.status === 429) throw new RetryAfterError(problem, answer.headers.get("Retry-After"));
  if (answer.status >= 500) throw new Error(problem);
  if (!answer.ok) throw new NonRetryableError(problem);
  return answer;
}
