// Runs users' tests, which drive a test engine by exchanging messages with it. Values are sent as JSON text.
import { encodeError } from "./errors.js";
import { encode, optionsJson } from "./json.js";
import { checkFunction, checkText, milliseconds } from "./options.js";

/** @typedef {{ method: string, url: string, headers: [string, string][], body: string | null }} Sent */

/** @type {{ name: string, body: (trial: object) => unknown }[]} */
const tests = [];
/**
 * The messages that the engine has not collected yet.
 * @type {object[]}
 */
const sent = [];
/**
 * The callbacks of the commands that await a reply, oldest first.
 * @type {((json?: string, error?: string) => void)[]}
 */
const awaited = [];
/** @type {Map<string, unknown>} */
const steps = new Map();
/** @type {{ pattern: string | RegExp, answer: unknown }[]} */
const fetchMocks = [];
/** @type {object[]} */
const requests = [];

/** @type {(name: string, body: unknown) => void} */
export function test(name, body) {
  tests.push({ name: checkText(name, "a test's name"), body: checkFunction(body, "a test") });
}

/** @param {unknown} value */
const json = (value) => encode(value, () => "the value") ?? "null";

/**
 * Sends a command to the test engine, and returns a promise of the reply.
 * @type {(command: object | string) => Promise<any>}
 */
function sendCommand(command) {
  // The error is created now, while the test's line is on the stack.
  const failure = new Error();
  sent.push({ order: command });
  return new Promise((resolve, reject) => {
    awaited.push((text, message) => {
      if (message) reject(Object.assign(failure, { message }));
      else resolve(JSON.parse(text ?? "null"));
    });
  });
}

/** @param {string} id */
function runOf(id) {
  /** @param {object | string} command */
  const onRun = (command) => sendCommand({ onRun: [id, command] });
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
    const start = [name, json(input), optionsJson(options, () => "the options of a start")];
    return sendCommand({ start }).then(runOf);
  },
  /** @type {(event: string, body?: unknown) => Promise<object[]>} */
  emit: (event, body) => sendCommand({ emit: [event, json(body)] }).then((ids) => ids.map(runOf)),
  /** @param {unknown} time */
  skip(time) {
    const duration = time instanceof Date ? +time - Date.now() : milliseconds(time, "the time to skip");
    return sendCommand({ skip: Math.max(0, duration) });
  },
  /** @type {(name: string, value: string) => void} */
  setSecret(name, value) {
    sendCommand({ secret: [checkText(name, "a secret's name"), checkText(value, "a secret")] });
  },
  /** @type {(name: string, answer: unknown) => void} */
  mockStep(name, answer) {
    steps.set(checkText(name, "a step's name"), answer);
    sendCommand({ mockStep: name });
  },
  /** @type {(pattern: string | RegExp, answer: unknown) => void} */
  mockFetch: (pattern, answer) => void fetchMocks.unshift({ pattern, answer }),
};

/** @type {(answer: unknown, argument: unknown) => unknown} */
const resolveMock = (answer, argument) => (typeof answer === "function" ? answer(argument) : answer);

/** @type {(pattern: string | RegExp, request: Sent) => boolean} */
function matchesRequest(pattern, { method, url }) {
  const texts = [url, url.split("?")[0]].flatMap((text) => [text, `${method} ${text}`]);
  if (pattern instanceof RegExp) return texts.some((text) => pattern.test(text));
  const parts = pattern.split("*").map((part) => part.replace(/[^\w\s]/g, "\\$&"));
  return matchesRequest(new RegExp(`^${parts.join(".*")}$`), { method, url, headers: [], body: null });
}

/**
 * Returns the mocked response to a request, or null if no mock matches. Each byte of a body is sent as one character.
 * @param {Sent} request
 */
async function respond(request) {
  const { Request, Response, TextDecoder } = /** @type {any} */ (globalThis);
  const { method, url, headers } = request;
  const body = request.body === null ? undefined : Uint8Array.from(request.body, (byte) => byte.charCodeAt(0));
  requests.push({ method, url, headers: Object.fromEntries(headers), body: body && new TextDecoder().decode(body) });
  const mock = fetchMocks.find(({ pattern }) => matchesRequest(pattern, request));
  if (!mock) return null;
  const answer = await resolveMock(mock.answer, new Request(url, { method, headers, body }));
  const response = answer instanceof Response ? /** @type {any} */ (answer).clone() : Response.json(answer ?? null);
  const bytes = Array.from(new Uint8Array(await response.arrayBuffer()), (byte) => String.fromCharCode(byte));
  return { status: response.status, headers: [...response.headers], body: bytes.join("") };
}

/**
 * Runs `work`, and sends its result or its error to the engine.
 * @type {(kind: string, work: () => unknown) => Promise<void>}
 */
async function sendOutcome(kind, work) {
  try {
    sent.push({ [kind]: { Ok: encode(await work(), () => "what the mock gave") ?? null } });
  } catch (error) {
    sent.push({ [kind]: { Err: encodeError(error, "STEP_FAILED") } });
  }
}

/**
 * Handles a message from the test engine.
 * @param {string} text
 */
export function hear(text) {
  const { list, run, step, fetch, ok, error } = JSON.parse(text);
  if (list) sendOutcome("answer", () => tests.map(({ name }) => name));
  else if (run !== undefined) sendOutcome("ended", async () => void (await tests[run].body(trial)));
  else if (step) sendOutcome("answer", () => resolveMock(steps.get(step.name), step));
  else if (fetch) sendOutcome("answer", () => respond(fetch));
  else awaited.shift()?.(ok, error);
}

export const takeSent = () => JSON.stringify(sent.splice(0));
