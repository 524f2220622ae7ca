// Rejections that nothing handles. Each gets a line in the run's logs, since nothing else would show it.
import { CancelledError, encodeError, isOfStep } from "./errors.js";
import { host } from "./host.js";

/** @type {Map<unknown, unknown>} */
const recent = new Map();
/**
 * Workflows often await a step long after it has failed, so these count only once the run ends.
 * @type {Map<unknown, unknown>}
 */
const ofSteps = new Map();

/** @type {(promise: unknown, reason: unknown, isHandled: boolean) => void} */
export function trackRejection(promise, reason, isHandled) {
  const reasons = isOfStep(reason) ? ofSteps : recent;
  if (isHandled) reasons.delete(promise);
  else reasons.set(promise, reason);
}

/** @param {Map<unknown, unknown>} reasons */
function report(reasons) {
  const distinct = new Set(reasons.values());
  reasons.clear();
  for (const reason of distinct) {
    // A cancel rejects every step that is under way, and the code awaits only one of them.
    if (!(reason instanceof CancelledError)) host.logRejection(encodeError(reason, "WORKFLOW_FAILED"));
  }
}

export const reportRejections = () => report(recent);

/** For the end of a run, after which nothing can be logged. */
export function reportAllRejections() {
  if (recent.size > 0) report(recent);
  if (ofSteps.size > 0) report(ofSteps);
}
