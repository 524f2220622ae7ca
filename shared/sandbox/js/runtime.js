// Exports the functions that the engine calls. After each call, the engine runs promise jobs until none is left.
import * as calls from "./calls.js";
import { exportedBy } from "./definitions.js";
import { encodeError } from "./errors.js";
import { adoptFlow } from "./flow.js";
import { host } from "./host.js";
import { encode } from "./json.js";
import { answer as answerOperation } from "./operations.js";
import { setOwner, WORKFLOW } from "./owner.js";
import { reportAllRejections } from "./rejections.js";
import * as handlers from "./run.js";
import { secrets } from "./secrets.js";
import { state } from "./state.js";
import { step } from "./steps.js";

export { undo } from "./calls.js";
export { provide } from "./environment.js";
export { evaluate, evaluated, executeCode, keep } from "./flow.js";
export { resume } from "./owner.js";
export { reportRejections, trackRejection } from "./rejections.js";

/** @type {ReturnType<typeof exportedBy> | undefined} */
let workflows;
/** @type {string | undefined} */
let loadError;
const { parse } = JSON;

/** @param {Promise<Record<string, unknown>>} loading the entry module's exports */
export async function adopt(loading) {
  try {
    const exports = await loading;
    workflows = exportedBy(exports);
    adoptFlow(exports);
  } catch (error) {
    loadError = encodeError(error, "WORKFLOW_FAILED");
  }
}

/** Returns the encoded error that kept the entry module from loading, or undefined if the module has loaded. */
export function loadFailure() {
  if (workflows) return undefined;
  return loadError ?? encodeError("the module awaits a promise that nothing can settle", "NEVER_SETTLES");
}

export const describe = () => JSON.stringify(workflows);

/**
 * Runs the workflow's function, and reports its outcome to the engine.
 * @param {string} input JSON
 * @param {string} description the fields of the `run` object, as JSON
 */
export async function start(input, description) {
  try {
    const run = Object.setPrototypeOf(parse(description), handlers.runPrototype);
    const definition = workflows?.find((definition) => definition.name === run.workflow);
    if (!definition) throw new Error(`the module no longer exports "${run.workflow}": a workflow's name must be constant`);
    const output = await definition.handler.call(undefined, { input: parse(input), step, run, state, secrets });
    reportAllRejections();
    host.completed(encode(output, () => "the workflow's output"));
  } catch (error) {
    reportAllRejections();
    host.failed(encodeError(error, "WORKFLOW_FAILED"));
  }
}

/** @type {<Values extends unknown[]>(enter: (...values: Values) => unknown) => (...values: Values) => void} */
const asWorkflow =
  (enter) =>
  (...values) => {
    setOwner(WORKFLOW);
    enter(...values);
  };

export const query = asWorkflow(handlers.query);
export const validate = asWorkflow(handlers.validate);
export const update = asWorkflow(handlers.update);

/** @type {typeof calls.deliver} */
export function deliver(call, json, error) {
  setOwner(WORKFLOW);
  calls.deliver(call, json, error);
}

/** @type {(call: number, handle: number, attempt: number) => void} */
export function execute(call, handle, attempt) {
  setOwner(handle);
  calls.execute(call, handle, attempt);
}

/** @type {typeof calls.abort} */
export function abort(handle, reason) {
  setOwner(handle);
  calls.abort(handle, reason);
}

/** @type {(owner: number, operation: number, value: unknown, failure?: string) => void} */
export function answer(owner, operation, value, failure) {
  setOwner(owner);
  try {
    answerOperation(operation, value, failure);
  } catch (error) {
    host.threw(encodeError(error, "STEP_FAILED"));
  }
}
