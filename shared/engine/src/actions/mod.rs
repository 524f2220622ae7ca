//! The actions that callers request through the API.
//!
//! `perform` makes each action idempotent and dispatches it. `control`, `reset_and_rerun` and `batches` have the
//! operators' actions on runs. `lookups` and `checks` ask a command's sender for what the engine cannot read itself.

pub(crate) mod batches;
pub(crate) mod checks;
mod control;
pub(crate) mod lookups;
mod perform;
mod reset_and_rerun;
