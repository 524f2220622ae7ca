// Requests, their retries and their errors.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

export interface ConnectionOptions {
  /** The engine's URL. The default is STEPWELL_URL, or else http://127.0.0.1:7400. */
  url?: string;
  /** The default is STEPWELL_API_KEY. */
  apiKey?: string;
}

/** The engine did not respond, so the request may or may not have taken effect. */
export class UnreachableError extends Error {
  override name = "UnreachableError";
}

export interface Refusal {
  code: string;
  message: string;
  runId?: string;
}

/** The engine rejected the request, with a code such as "RUN_NOT_FOUND". */
export class ApiError extends Error {
  override name = "ApiError";
  readonly code: string;
  readonly runId?: string;

  constructor({ code, message, runId }: Refusal) {
    super(message);
    this.code = code;
    this.runId = runId;
  }
}

/** No run was started, because the run `runId` already has the workflow id. */
export class AlreadyStartedError extends ApiError {
  override name = "AlreadyStartedError";
  declare readonly runId: string;
}

export const isTransient = (error: unknown): boolean =>
  error instanceof UnreachableError ||
  (error instanceof ApiError && ["UNAVAILABLE", "OVERLOADED"].includes(error.code));

export const durationText = (duration: string | number): string =>
  typeof duration === "number" ? `${Math.max(0, Math.ceil(duration))}ms` : duration;

/** Returns a value's JSON text. Throws for a value that `JSON.stringify` would silently damage. */
export function encode(value: unknown): string {
  return JSON.stringify(value ?? null, (key, part: unknown) => {
    const isLost = [Map, Set, Function, Promise, Error, RegExp, ArrayBuffer].some((kind) => part instanceof kind);
    if (isLost || typeof part === "symbol" || (typeof part === "number" && !Number.isFinite(part))) {
      const what = typeof part === "number" ? part : `a ${Object(part).constructor.name}`;
      throw new TypeError(`JSON cannot hold ${what}${key && ` at "${key}"`}`);
    }
    return part;
  });
}

interface Call {
  /** A request with a body is a POST, whose idempotency key makes it take effect only once. */
  body?: string;
  query?: object;
  /** The idempotency key, which is random by default. With null, no key is sent. */
  key?: string | null;
  /** How long the request is retried after its first transient error. */
  retryForMs?: number;
  timeoutMs?: number;
  signal?: AbortSignal;
}

export class Connection {
  readonly #url: string;
  readonly #headers: Record<string, string>;

  constructor({ url = process.env.STEPWELL_URL, apiKey = process.env.STEPWELL_API_KEY }: ConnectionOptions) {
    this.#url = (url || "http://127.0.0.1:7400").replace(/\/$/, "");
    if (!/^https?:\/\/./.test(this.#url)) throw new TypeError(`the URL must be like http://127.0.0.1:7400, not ${url}`);
    if (!apiKey?.trim()) throw new TypeError("give an apiKey, or set STEPWELL_API_KEY, as `eval $(stepwell env)` does");
    this.#headers = { authorization: `Bearer ${apiKey.trim()}`, "content-type": "application/json" };
  }

  async call<T>(path: string[], call: Call = {}): Promise<T> {
    const { body, query = {}, key = randomUUID(), retryForMs = 60_000, timeoutMs = 60_000, signal } = call;
    // URL parsers resolve dot segments, even escaped ones, so these parts would lead to another route.
    if (path.some((part) => /^\.{0,2}$/.test(part)))
      throw new TypeError('a name or an id cannot be empty, "." or ".."');
    const url = new URL(`${this.#url}/v1/${path.map(encodeURIComponent).join("/")}`);
    for (const [name, value] of Object.entries(query)) url.searchParams.set(name, value ?? "");
    const headers = body === undefined || key === null ? this.#headers : { ...this.#headers, "idempotency-key": key };
    const request = { method: body === undefined ? "GET" : "POST", headers, body };
    let giveUpAt: number | undefined;
    for (let pause = 50; ; pause = Math.min(2 * pause, 2000)) {
      try {
        return (await send(url, request, timeoutMs, signal)) as T;
      } catch (error) {
        signal?.throwIfAborted();
        giveUpAt ??= performance.now() + retryForMs;
        if (!isTransient(error) || performance.now() >= giveUpAt) throw error;
      }
      await sleep(pause * (0.5 + Math.random() / 2), undefined, { signal });
    }
  }
}

async function send(url: URL, request: RequestInit, timeoutMs: number, signal?: AbortSignal): Promise<unknown> {
  signal?.throwIfAborted();
  // This avoids `AbortSignal.any`, which in Node 20 leaks memory on a long-lived signal.
  const attempt = new AbortController();
  const abort = (): void => attempt.abort();
  const timer = setTimeout(abort, timeoutMs);
  signal?.addEventListener("abort", abort);
  let status, text;
  try {
    const response = await fetch(url, { ...request, redirect: "manual", signal: attempt.signal });
    status = response.status;
    text = await response.text();
  } catch (cause) {
    throw new UnreachableError(`${url.origin} did not answer`, { cause });
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
  }
  let answer: { error?: Refusal } | undefined;
  try {
    answer = JSON.parse(text);
    if (status < 300) return answer;
  } catch {
    // A body that is not JSON is reported below.
  }
  const refusal = answer?.error?.code === undefined ? unexpectedResponse(status, text) : answer.error;
  if (["WORKFLOW_ID_IN_USE", "WORKFLOW_ID_REUSED"].includes(refusal.code)) throw new AlreadyStartedError(refusal);
  throw new ApiError(refusal);
}

/** Describes a response that did not come from Stepwell, such as a proxy's error page. */
const unexpectedResponse = (status: number, text: string): Refusal => ({
  code: [429, 502, 503, 504].includes(status) ? "UNAVAILABLE" : `HTTP_${status}`,
  message: `the answer, with the status ${status}, is not Stepwell's: ${text.slice(0, 200)}`,
});
