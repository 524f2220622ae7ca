// The session, and calls of the API.
import { address } from "./dom.js";

const ROLES = ["worker", "viewer", "operator", "developer", "admin"];

/** Who is signed in, and the token without which the cookie is worth nothing. @type {() => Session | null} */
export const session = () => JSON.parse(localStorage.getItem("session") ?? "null");

/** @param {string} role */
export const can = (role) => ROLES.indexOf(session()?.role ?? "") >= ROLES.indexOf(role);

export class Refusal extends Error {
  /** @param {Api["Error"]} error */
  constructor({ code, message, problems = [] }) {
    super(message);
    this.code = code;
    this.problems = problems;
  }
}

/** A number with more digits than JavaScript holds keeps its text. @param {string} text */
export function parse(text) {
  const { rawJSON } = /** @type {JSON & { rawJSON: (text: string) => unknown }} */ (JSON);
  /** @type {(key: string, value: unknown, context?: { source: string }) => unknown} */
  const keep = (_, value, context) =>
    typeof value === "number" && context && context.source.length > 15 ? rawJSON(context.source) : value;
  return /[\d.]{16}/.test(text) ? JSON.parse(text, keep) : JSON.parse(text);
}

/** @type {<Answer>(method: string, url: string, body?: unknown) => Promise<Answer>} */
async function send(method, url, body) {
  /** @type {Record<string, string>} */
  const headers = { "content-type": "application/json", "stepwell-csrf": session()?.csrf ?? "" };
  const response = await fetch(url, { method, headers, body: JSON.stringify(body) }).catch(() => null);
  if (!response?.headers.get("content-type")?.includes("json")) {
    const doubt = method === "GET" ? "" : " The change may or may not have been made.";
    throw new Refusal({ code: "UNAVAILABLE", message: `The engine does not answer.${doubt}` });
  }
  const answer = parse(await response.text());
  if (response.ok) return answer;
  if (answer.error.code === "UNAUTHENTICATED" && session()) {
    localStorage.removeItem("session");
    location.reload();
  }
  throw new Refusal(answer.error);
}

/** @type {import("./api-types.js").Get} */
export const get = (path, query) => send("GET", address(["v1", ...path], query));

/** @type {import("./api-types.js").Act} */
export const act = (path, body, method) =>
  send(method ?? "POST", address(["v1", ...path]), body === undefined ? {} : body);

/** @param {{ apiKey: string } | { ticket: string }} proof */
export async function signIn(proof) {
  localStorage.removeItem("session");
  localStorage.setItem("session", JSON.stringify(await send("POST", "/console/session", proof)));
}

export async function signOut() {
  await send("DELETE", "/console/session").finally(() => localStorage.removeItem("session"));
}

/**
 * Repeats `refresh` while the page is shown, until it gives false.
 * @type {(signal: AbortSignal, pause: number, refresh: () => Promise<unknown>) => Promise<void>}
 */
export async function keepFresh(signal, pause, refresh) {
  for (let isStale = false; ;) {
    await new Promise((resolve) => setTimeout(resolve, isStale || document.hidden ? Math.max(pause, 1000) : pause));
    if (signal.aborted) return;
    if (document.hidden) continue;
    const outcome = await refresh().catch((error) => error);
    if (signal.aborted) return;
    isStale = outcome instanceof Error;
    dispatchEvent(new CustomEvent("stale", { detail: outcome instanceof Error && outcome.message }));
    if (outcome === false) return;
  }
}
