// What the engine calls. After each call it runs promise jobs until none is left.
import { exportedBy } from "./definitions.js";
import { encodeError } from "./errors.js";
import { host } from "./host.js";
import { encode } from "./json.js";
import { answer as answerOperation } from "./operations.js";
import { become, WORKFLOW } from "./owner.js";
import * as steps from "./steps.js";

export { provide } from "./environment.js";
export { resume } from "./owner.js";

/** @type {ReturnType<typeof exportedBy> | undefined} */
let workflows;
/** @type {string | undefined} */
let loadError;
const { parse } = JSON;

/** @param {Promise<Record<string, unknown>>} loading the entry module's exports */
export async function adopt(loading) {
  try {
    workflows = exportedBy(await loading);
  } catch (error) {
    loadError = encodeError(error, "WORKFLOW_FAILED");
  }
}

/** Why the entry module gave no workflows, as an encoded error. */
export function loadFailure() {
  if (workflows) return undefined;
  return loadError ?? encodeError("the module awaits a promise that nothing can settle", "NEVER_SETTLES");
}

export const describe = () => JSON.stringify(workflows);

/**
 * @param {string} name of the workflow
 * @param {string} input JSON
 * @param {string} id
 * @param {string} version
 * @param {string} [workflowId]
 * @param {string} [trigger] JSON
 */
export async function start(name, input, id, version, workflowId, trigger) {
  try {
    const definition = workflows?.find((definition) => definition.name === name);
    if (!definition) throw new Error(`the module no longer exports "${name}": a workflow's name must be constant`);
    const run = { id, workflow: name, version, workflowId, trigger: trigger === undefined ? undefined : parse(trigger) };
    const output = await definition.handler.call(undefined, { input: parse(input), step: steps.step, run });
    host.completed(encode(output, () => "the workflow's output"));
  } catch (error) {
    host.failed(encodeError(error, "WORKFLOW_FAILED"));
  }
}

/** @type {typeof steps.deliver} */
export function deliver(call, json, error) {
  become(WORKFLOW);
  steps.deliver(call, json, error);
}

/** @type {(call: number, handle: number, attempt: number) => void} */
export function execute(call, handle, attempt) {
  become(handle);
  steps.execute(call, handle, attempt);
}

/** @type {typeof steps.abort} */
export function abort(handle, reason) {
  become(handle);
  steps.abort(handle, reason);
}

/** @type {(owner: number, operation: number, value: unknown, failure?: string) => void} */
export function answer(owner, operation, value, failure) {
  become(owner);
  try {
    answerOperation(operation, value, failure);
  } catch (error) {
    host.threw(encodeError(error, "STEP_FAILED"));
  }
}
