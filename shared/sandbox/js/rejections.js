// Writes unhandled rejections to the run's logs, since nothing else would show them.
import { CancelledError, encodeError, isStepError } from "./errors.js";
import { host } from "./host.js";

/** @type {Map<unknown, unknown>} */
const recentRejections = new Map();
/**
 * Workflows often await a step long after it has failed, so step errors count as unhandled only when the run ends.
 * @type {Map<unknown, unknown>}
 */
const stepRejections = new Map();

/** @type {(promise: unknown, reason: unknown, isHandled: boolean) => void} */
export function trackRejection(promise, reason, isHandled) {
  const reasons = isStepError(reason) ? stepRejections : recentRejections;
  if (isHandled) reasons.delete(promise);
  else reasons.set(promise, reason);
}

/** @param {Map<unknown, unknown>} reasons */
function report(reasons) {
  const distinct = new Set(reasons.values());
  reasons.clear();
  for (const reason of distinct) {
    // Cancellation rejects every step in progress, and the code awaits only one of those steps.
    if (!(reason instanceof CancelledError)) host.logRejection(encodeError(reason, "WORKFLOW_FAILED"));
  }
}

export const reportRejections = () => report(recentRejections);

/** Reports step errors too. This must be called before a run ends, since nothing can be logged afterwards. */
export function reportAllRejections() {
  if (recentRejections.size > 0) report(recentRejections);
  if (stepRejections.size > 0) report(stepRejections);
}
