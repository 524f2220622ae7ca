// Workflows import this module as "stepwell". Its types are in `sdk/typescript/workflow.d.ts`.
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
