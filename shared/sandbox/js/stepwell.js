// What workflows import. `sdk/typescript/workflow.d.ts` describes it.
export { workflow } from "./definitions.js";
export {
  CancelledError,
  ChildFailedError,
  FatalError,
  InvalidValueError,
  NonRetryableError,
  OutcomeUnknown,
  RefusedError,
  RetryAfterError,
} from "./errors.js";
