// What users' tests import. `sdk/typescript/workflow.d.ts` describes it.
export { expect } from "./expect.js";
export { test } from "./trial.js";
