// Users' tests import this module as "stepwell/test". Its types are in `sdk/typescript/workflow.d.ts`.
export { expect } from "./expect.js";
export { test } from "./trial.js";
