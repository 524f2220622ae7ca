import { NonRetryableError } from "stepwell";

/** Fetches JSON. Call this inside a step. */
export const get = <T>(url: string) => send<T>(url);

/** Posts JSON. The service acts once for each idempotency key, so the step can be retried after an error or a crash. */
export const post = <T = { id: string }>(url: string, key: string, body: unknown) =>
  send<T>(url, {
    method: "POST",
    headers: { "Content-Type": "application/json", "Idempotency-Key": key },
    body: JSON.stringify(body),
  });

async function send<T>(url: string, init?: RequestInit): Promise<T> {
  const answer = await fetch(url, init);
  if (answer.ok) return answer.json();
  const problem = `${url} answered ${answer.status}`;
  if (answer.status === 429 || answer.status >= 500) throw new Error(problem);
  throw new NonRetryableError(problem);
}
