//! Whose code is running, which decides what it may use.

use crate::Handle;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    Workflow,
    Attempt(Handle),
    /// A query or a validator. No replay repeats it, so it may leave no trace.
    Reader,
}

/// Returns the error for something that only a step may use. `or` is another remedy, or empty.
pub fn outside_step(what: &str, or: &str) -> String {
    format!(
        "{what} can be used only inside a step, since other code runs again on each resume: move it into step.run{or}"
    )
}

/// Refuses something that only the workflow's own code may use.
pub(crate) fn in_workflow(owner: Owner, what: impl Fn() -> String) -> Result<(), String> {
    match owner {
        Owner::Workflow => Ok(()),
        Owner::Attempt(_) => {
            Err(format!("{} was called inside another step; call it from the workflow itself", what()))
        }
        Owner::Reader => Err(format!("{} was called by a query or a validator, which may only read", what())),
    }
}
