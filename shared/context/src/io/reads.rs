//! The reads of `state` and of secrets that the driver has yet to answer.

use stepwell_ambient::HashMap;
use stepwell_model::StateChange;

use crate::{Handle, IoResult, RunContext};

#[derive(Default)]
pub(crate) struct Reads(HashMap<Handle, Read>);

struct Read {
    attempt: Handle,
    /// What the attempt had itself written to the key when it read it.
    own_change: Option<StateChange>,
}

impl Reads {
    pub fn add(&mut self, operation: Handle, attempt: Handle, own_change: Option<StateChange>) {
        self.0.insert(operation, Read { attempt, own_change });
    }

    pub fn take_own_change(&mut self, operation: Handle) -> Option<StateChange> {
        self.0.get_mut(&operation)?.own_change.take()
    }

    /// Returns the attempt that was waiting for the read.
    pub fn remove(&mut self, operation: Handle) -> Option<Handle> {
        self.0.remove(&operation).map(|read| read.attempt)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl RunContext {
    /// Delivers the result of a read, unless its attempt has ended.
    pub(crate) fn answer_read(&mut self, operation: Handle, result: IoResult) {
        if let Some(owner) = self.reads.remove(operation) {
            self.attempts.end_operation(owner, operation);
            self.answer(owner, operation, result);
        }
    }
}
