import { NonRetryableError } from "stepwell";

/** For use inside a step. */
export const get = <T>(url: string) => send<T>(url);

/** The service acts once for each key, so the step can run again after an error or a crash. */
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
  throw answer.status === 429 || answer.status >= 500 ? new Error(problem) : new NonRetryableError(problem);
}
