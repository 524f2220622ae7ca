// What workflows import. `sdk/workflow.d.ts` describes it.
export { workflow } from "./definitions.js";
export { FatalError, InvalidValueError, NonRetryableError, OutcomeUnknown, RetryAfterError } from "./errors.js";
