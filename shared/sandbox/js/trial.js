// The test's side of the messages between a user's test and the engine that it tries. Values travel as JSON text.
import { encodeError } from "./errors.js";
import { encode, optionsJson } from "./json.js";
import { checkFunction, checkText, milliseconds } from "./options.js";

/** @typedef {{ method: string, url: string, headers: [string, string][], body: string | null }} Sent */

/** @type {{ name: string, body: (trial: object) => unknown }[]} */
const tests = [];
/** @type {object[]} */
const sent = [];
/** @type {((json?: string, error?: string) => void)[]} */
const awaited = [];
/** @type {Map<string, unknown>} */
const steps = new Map();
/** @type {{ pattern: string | RegExp, answer: unknown }[]} */
const fetches = [];
/** @type {object[]} */
const requests = [];

/** @type {(name: string, body: unknown) => void} */
export function test(name, body) {
  tests.push({ name: checkText(name, "a test's name"), body: checkFunction(body, "a test") });
}

/** @param {unknown} value */
const json = (value) => encode(value, () => "the value") ?? "null";

/** @type {(order: object | string) => Promise<any>} */
function ask(order) {
  // Made now, while the test's line is on the stack.
  const failure = new Error();
  sent.push({ order });
  return new Promise((resolve, reject) => {
    awaited.push((text, message) => (message ? reject(Object.assign(failure, { message })) : resolve(JSON.parse(text ?? "null"))));
  });
}

/** @param {string} id */
function runOf(id) {
  /** @param {object | string} order */
  const onRun = (order) => ask({ onRun: [id, order] });
  /** @type {(decision: string) => (options?: { step?: string, comment?: string }) => Promise<unknown>} */
  const deciding = (decision) => (options) => onRun({ decide: { ...options, decision } });
  return {
    id,
    get: () => onRun("get"),
    steps: () => onRun("steps"),
    result: () => onRun("result"),
    cancel: () => onRun("cancel"),
    approve: deciding("approved"),
    reject: deciding("rejected"),
    /** @type {(name: string, body?: unknown) => Promise<unknown>} */
    signal: (name, body) => onRun({ signal: [name, json(body)] }),
    /** @type {(name: string, body?: unknown) => Promise<unknown>} */
    update: (name, body) => onRun({ update: [name, json(body)] }),
    /** @type {(name: string, argument?: unknown) => Promise<unknown>} */
    query: (name, argument) => onRun({ query: [name, argument === undefined ? null : json(argument)] }),
  };
}

const trial = {
  requests,
  /** @type {(workflow: string | { name: string }, input?: unknown, options?: object) => Promise<object>} */
  start(workflow, input, options = {}) {
    const name = typeof workflow === "string" ? workflow : workflow.name;
    return ask({ start: [name, json(input), optionsJson(options, () => "the options of a start")] }).then(runOf);
  },
  /** @type {(event: string, body?: unknown) => Promise<object[]>} */
  emit: (event, body) => ask({ emit: [event, json(body)] }).then((ids) => ids.map(runOf)),
  /** @param {unknown} time */
  skip: (time) => ask({ skip: Math.max(0, time instanceof Date ? +time - Date.now() : milliseconds(time, "the time to skip")) }),
  /** @type {(name: string, value: string) => void} */
  setSecret: (name, value) => void ask({ secret: [checkText(name, "a secret's name"), checkText(value, "a secret")] }),
  /** @type {(name: string, answer: unknown) => void} */
  mockStep(name, answer) {
    steps.set(checkText(name, "a step's name"), answer);
    ask({ mockStep: name });
  },
  /** @type {(pattern: string | RegExp, answer: unknown) => void} */
  mockFetch: (pattern, answer) => void fetches.unshift({ pattern, answer }),
};

/** @type {(answer: unknown, argument: unknown) => unknown} */
const given = (answer, argument) => (typeof answer === "function" ? answer(argument) : answer);

/** @type {(pattern: string | RegExp, request: Sent) => boolean} */
function fits(pattern, { method, url }) {
  const texts = [url, url.split("?")[0]].flatMap((text) => [text, `${method} ${text}`]);
  if (pattern instanceof RegExp) return texts.some((text) => pattern.test(text));
  const parts = pattern.split("*").map((part) => part.replace(/[^\w\s]/g, "\\$&"));
  return fits(new RegExp(`^${parts.join(".*")}$`), { method, url, headers: [], body: null });
}

/** Each byte of a body travels as one character. @param {Sent} request */
async function respond(request) {
  const { Request, Response, TextDecoder } = /** @type {any} */ (globalThis);
  const { method, url, headers } = request;
  const body = request.body === null ? undefined : Uint8Array.from(request.body, (byte) => byte.charCodeAt(0));
  requests.push({ method, url, headers: Object.fromEntries(headers), body: body && new TextDecoder().decode(body) });
  const mock = fetches.find(({ pattern }) => fits(pattern, request));
  if (!mock) return null;
  const answer = await given(mock.answer, new Request(url, { method, headers, body }));
  const response = answer instanceof Response ? /** @type {any} */ (answer).clone() : Response.json(answer ?? null);
  const bytes = Array.from(new Uint8Array(await response.arrayBuffer()), (byte) => String.fromCharCode(byte));
  return { status: response.status, headers: [...response.headers], body: bytes.join("") };
}

/** @type {(kind: string, work: () => unknown) => Promise<void>} */
async function conclude(kind, work) {
  try {
    sent.push({ [kind]: { Ok: encode(await work(), () => "what the mock gave") ?? null } });
  } catch (error) {
    sent.push({ [kind]: { Err: encodeError(error, "STEP_FAILED") } });
  }
}

/** @param {string} text */
export function hear(text) {
  const { list, run, step, fetch, ok, error } = JSON.parse(text);
  if (list) conclude("answer", () => tests.map(({ name }) => name));
  else if (run !== undefined) conclude("ended", async () => void (await tests[run].body(trial)));
  else if (step) conclude("answer", () => given(steps.get(step.name), step));
  else if (fetch) conclude("answer", () => respond(fetch));
  else awaited.shift()?.(ok, error);
}

export const takeSent = () => JSON.stringify(sent.splice(0));
