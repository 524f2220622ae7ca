// Implements the `step` object.
import { call, undos } from "./calls.js";
import { host } from "./host.js";
import { encode, optionsJson } from "./json.js";
import { checkFunction, checkKeys, checkObject, checkText, milliseconds } from "./options.js";

/** @type {(duration: unknown, what: string) => number | undefined} */
const optionalMilliseconds = (duration, what) => (duration === undefined ? undefined : milliseconds(duration, what));

const ATTEMPT_OPTIONS = ["retries", "backoff", "timeout", "idempotent", "undo", "rateLimit"];

/**
 * @param {string} name
 * @param {unknown} body
 * @param {unknown} options
 */
function registerRun(name, body, options) {
  if (typeof body !== "function") throw new TypeError(`step "${name}" needs a function as its second argument`);
  if (options === undefined) return host.callRun(name);
  return registerAttempts(name, checkKeys(options, ATTEMPT_OPTIONS, `step "${name}"`));
}

/** @type {(name: string, options: unknown) => number} */
function registerTask(name, options) {
  const checked = checkKeys(options, ["queue", "input", "heartbeat", ...ATTEMPT_OPTIONS], `step "${name}"`);
  const input = encode(checked.input, () => `the input of step "${name}"`);
  const heartbeat = optionalMilliseconds(checked.heartbeat, "heartbeat");
  return registerAttempts(name, checked, { queue: checkText(checked.queue, "a task's queue"), input, heartbeat });
}

/**
 * Registers a step that runs in attempts, which is a `step.run` or a `step.task`. Returns the call's number.
 * @param {string} name
 * @param {Record<string, unknown>} options
 * @param {{ queue: string, input?: string, heartbeat?: number }} [task]
 */
function registerAttempts(name, { retries, backoff, timeout, idempotent, undo, rateLimit }, task) {
  if (retries !== undefined && !(Number.isInteger(retries) && Number(retries) >= 0)) {
    throw new TypeError(`retries must be a whole number from 0, not ${String(retries)}`);
  }
  if (idempotent !== undefined && typeof idempotent !== "boolean") throw new TypeError("idempotent must be true or false");
  const undoing = undo === undefined ? undefined : { name, undo: checkFunction(undo, "undo") };
  const rate = `the rateLimit of step "${name}"`;
  const number = host.callRun(name, {
    task,
    idempotent,
    undo: undoing !== undefined,
    retries: retries === undefined ? undefined : Number(retries),
    backoff: optionalMilliseconds(backoff, "backoff"),
    timeout: optionalMilliseconds(timeout, "timeout"),
    rateLimit: rateLimit === undefined ? undefined : optionsJson(checkObject(rateLimit, rate), () => rate),
  });
  if (undoing) undos.set(number, undoing);
  return number;
}

/** @param {string | number | Date} time */
function instant(time) {
  const value = new Date(time).getTime();
  if (Number.isNaN(value) || time === null) throw new TypeError(`${String(time)} is not a time`);
  return value;
}

/** @type {(name: string, options: unknown) => number} */
function registerEventWait(name, options) {
  const { event = name, match = {}, timeout } = checkKeys(options, ["event", "match", "timeout"], `step "${name}"`);
  // JSON would drop an undefined field, and the wait would then match an event that is meant for any run.
  const unset = Object.entries(checkObject(match, "match")).find(([, value]) => value === undefined);
  if (unset) throw new TypeError(`step "${name}" cannot match "${unset[0]}" with undefined`);
  const matchJson = /** @type {string} */ (encode(match, () => `the match of step "${name}"`));
  return host.callWaitForEvent(name, checkText(event, "event"), matchJson, optionalMilliseconds(timeout, "timeout"));
}

/** @type {(name: string, options: unknown) => number} */
function registerApproval(name, options) {
  const { message = "", data, timeout } = checkKeys(options, ["message", "data", "timeout"], `step "${name}"`);
  const json = encode(data, () => `the data of step "${name}"`);
  return host.callApproval(name, checkText(message, "message"), json, optionalMilliseconds(timeout, "timeout"));
}

/** @type {(awaited: boolean) => (name: string, workflow: any, input?: unknown, options?: unknown) => Promise<unknown>} */
const child =
  (awaited) =>
  (name, workflow, input, options = {}) =>
    call(name, () => {
      const checked = checkObject(options, `the options of step "${name}"`);
      if ("input" in checked) throw new TypeError(`step "${name}" takes the input as its third argument`);
      const json = optionsJson({ ...checked, input }, () => `the start of step "${name}"`);
      return host.callChild(name, checkText(workflow?.name ?? workflow, "a workflow's name"), json, awaited);
    });

const RUN_ID = /^[\da-f]{8}-[\da-f]{4}-7[\da-f]{3}-[\da-f]{4}-[\da-f]{12}$/;

/** @type {(name: string, target: unknown, signal: unknown, body: unknown) => number} */
function registerSignal(name, target, signal, body) {
  const named = typeof target === "string" ? { [RUN_ID.test(target) ? "runId" : "workflowId"]: target } : target;
  const { runId, workflowId } = checkKeys(named, ["runId", "workflowId"], `the target of step "${name}"`);
  const id = checkText(runId ?? workflowId, "a signal's target");
  const json = encode(body, () => `the body of step "${name}"`);
  return host.callSignal(name, id, runId !== undefined, checkText(signal, "a signal's name"), json);
}

/** @param {unknown} body */
const orNull = (body) => body ?? null;

export const step = Object.freeze({
  /** @type {(name: string, body: (context: object) => unknown, options?: unknown) => Promise<unknown>} */
  run: (name, body, options) => call(name, () => registerRun(name, body, options), body),
  /** @type {(name: string, duration: unknown) => Promise<unknown>} */
  sleep: (name, duration) => call(name, () => host.callSleep(name, milliseconds(duration, "a sleep"), true)),
  /** @type {(name: string, time: string | number | Date) => Promise<unknown>} */
  sleepUntil: (name, time) => call(name, () => host.callSleep(name, instant(time), false)),
  /** @type {(name: string, options?: unknown) => Promise<unknown>} */
  waitForSignal: (name, options = {}) =>
    call(name, () => {
      const { timeout } = checkKeys(options, ["timeout"], `step "${name}"`);
      return host.callWaitForSignal(name, optionalMilliseconds(timeout, "timeout"));
    }).then(orNull),
  /** @type {(name: string, options?: unknown) => Promise<unknown>} */
  waitForEvent: (name, options = {}) => call(name, () => registerEventWait(name, options)).then(orNull),
  /** @type {(name: string, options?: unknown) => Promise<unknown>} */
  approval: (name, options = {}) => call(name, () => registerApproval(name, options)),
  /** @type {(name: string, options: unknown) => Promise<unknown>} */
  task: (name, options) => call(name, () => registerTask(name, options)),
  call: child(true),
  start: child(false),
  /** @type {(name: string, event: unknown, body?: unknown) => Promise<unknown>} */
  emit: (name, event, body) =>
    call(name, () => {
      const eventName = checkText(event, "an event's name");
      return host.callEmit(name, eventName, encode(body, () => `the body of step "${name}"`));
    }),
  /** @type {(name: string, target: unknown, signal: unknown, body?: unknown) => Promise<unknown>} */
  signal: (name, target, signal, body) => call(name, () => registerSignal(name, target, signal, body)),
  /** @type {(name: string, response?: unknown) => Promise<unknown>} */
  respond: (name, response = {}) =>
    call(name, () => {
      const json = /** @type {string} */ (encode(response, () => `the response of step "${name}"`));
      return host.callRespond(name, json);
    }).then(() => {}),
  /** @param {string} name */
  idempotencyKey: (name) => host.namedKey(checkText(name, "a key's name")),
});
