//! Flows: workflows in YAML or JSON.
//!
//! [`compile`] turns a file into a plan and a JavaScript module of its expressions and code. An [`Interpreter`] follows
//! the plan by calling a run's context, which does the retries, waits and recovery, as it does for TypeScript. The crate
//! `guests` makes a guest of the interpreter, with a sandbox as its [`Host`].
//!
//! The interpreter's tests are in the crate `testkit`, which has the sandbox.

mod json;
mod outline;
mod plan;
mod read;
mod run;

pub use json::Json;
pub use outline::FlowStep;
pub use plan::Flow;
pub use read::compile;
pub use run::{Evaluation, Host, Interpreter};
