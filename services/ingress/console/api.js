// The signed-in session, and the functions that call the API.
import { buildUrl } from "./dom.js";

const ROLES = ["worker", "viewer", "operator", "developer", "admin"];

/**
 * Returns the signed-in user and the CSRF token, without which the server rejects the session cookie.
 * @type {() => Session | null}
 */
export const session = () => JSON.parse(localStorage.getItem("session") ?? "null");

/** @param {string} role */
export const can = (role) => ROLES.indexOf(session()?.role ?? "") >= ROLES.indexOf(role);

export class ApiError extends Error {
  /** @param {Api["Error"]} error */
  constructor({ code, message, problems = [] }) {
    super(message);
    this.code = code;
    this.problems = problems;
  }
}

/**
 * Parses JSON. A number with more digits than JavaScript can represent keeps its source text.
 * @param {string} text
 */
export function parse(text) {
  const { rawJSON } = /** @type {JSON & { rawJSON: (text: string) => unknown }} */ (JSON);
  /** @type {(key: string, value: unknown, context?: { source: string }) => unknown} */
  const reviver = (_, value, context) =>
    typeof value === "number" && context && context.source.length > 15 ? rawJSON(context.source) : value;
  return /[\d.]{16}/.test(text) ? JSON.parse(text, reviver) : JSON.parse(text);
}

/** @type {<Body>(method: string, url: string, body?: unknown) => Promise<Body>} */
async function send(method, url, body) {
  /** @type {Record<string, string>} */
  const headers = { "content-type": "application/json", "stepwell-csrf": session()?.csrf ?? "" };
  const response = await fetch(url, { method, headers, body: JSON.stringify(body) }).catch(() => null);
  if (!response?.headers.get("content-type")?.includes("json")) {
    const warning = method === "GET" ? "" : " The change may or may not have been made.";
    throw new ApiError({ code: "UNAVAILABLE", message: `The engine does not answer.${warning}` });
  }
  const payload = parse(await response.text());
  if (response.ok) return payload;
  if (payload.error.code === "UNAUTHENTICATED" && session()) {
    localStorage.removeItem("session");
    location.reload();
  }
  throw new ApiError(payload.error);
}

/** @type {import("./api-types.js").Get} */
export const get = (path, query) => send("GET", buildUrl(["v1", ...path], query));

/** @type {import("./api-types.js").Mutate} */
export const mutate = (path, body, method) =>
  send(method ?? "POST", buildUrl(["v1", ...path]), body === undefined ? {} : body);

/** @param {{ apiKey: string } | { ticket: string }} credentials */
export async function signIn(credentials) {
  localStorage.removeItem("session");
  localStorage.setItem("session", JSON.stringify(await send("POST", "/console/session", credentials)));
}

export async function signOut() {
  await send("DELETE", "/console/session").finally(() => localStorage.removeItem("session"));
}

/**
 * Calls `refresh` repeatedly while the page is visible, until it returns false or `signal` aborts.
 * @type {(signal: AbortSignal, intervalMs: number, refresh: () => Promise<unknown>) => Promise<void>}
 */
export async function poll(signal, intervalMs, refresh) {
  for (let isStale = false; ;) {
    await new Promise((resolve) =>
      setTimeout(resolve, isStale || document.hidden ? Math.max(intervalMs, 1000) : intervalMs),
    );
    if (signal.aborted) return;
    if (document.hidden) continue;
    const outcome = await refresh().catch((error) => error);
    if (signal.aborted) return;
    isStale = outcome instanceof Error;
    dispatchEvent(new CustomEvent("stale", { detail: outcome instanceof Error && outcome.message }));
    if (outcome === false) return;
  }
}
