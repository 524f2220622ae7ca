//! An attempt's reads and writes of `state`. The writes are held here, and commit with its result or not at all.

use std::collections::BTreeMap;

use bytes::Bytes;
use stepwell_model::{StateChange, StateWrite, check_length};

use crate::{Handle, IoResult, Owner, RunContext, outside_step};

const KEY_BYTES_MAX: usize = 512;
/// The writes of an attempt must fit in one history event.
const WRITTEN_BYTES_MAX: usize = 128 * 1024;

#[derive(Default)]
pub(crate) struct Writes {
    changes: BTreeMap<String, StateChange>,
    bytes: usize,
}

impl Writes {
    pub fn into_list(self) -> Vec<StateWrite> {
        self.changes.into_iter().map(|(key, change)| StateWrite { key, change }).collect()
    }
}

impl RunContext {
    pub(crate) fn read_state(&mut self, owner: Owner, key: &str) -> Result<Handle, String> {
        check_length("a key of state", key, KEY_BYTES_MAX)?;
        let (owner, operation) = self.attempts.start_operation(owner, "state", "")?;
        let own = self.attempts[owner].writes.changes.get(key).cloned();
        let is_known = matches!(own, Some(StateChange::Set(_)));
        self.reads.add(operation, owner, own);
        if is_known {
            self.state_arrived(operation, None)
        } else {
            self.outbox.add_state_read(operation, key.to_owned())
        }
        Ok(operation)
    }

    pub(crate) fn state_arrived(&mut self, operation: Handle, json: Option<Bytes>) {
        let own = self.reads.take_own_change(operation);
        let json = own.map_or(json.clone(), |change| change.applied_to(json));
        self.answer_read(operation, json.map_or(IoResult::Done, IoResult::Value));
    }

    pub(crate) fn write_state(&mut self, owner: Owner, key: &str, change: StateChange) -> Result<(), String> {
        check_length("a key of state", key, KEY_BYTES_MAX)?;
        let Owner::Attempt(handle) = owner else { return Err(outside_step("state", "")) };
        let running = self.attempts.get_mut(handle).filter(|running| !running.has_returned());
        let writes = &mut running.ok_or("state cannot be used after its step has ended")?.writes;
        let earlier = writes.changes.get(key);
        let change = earlier.map_or(change.clone(), |earlier| earlier.then(&change));
        let bytes =
            writes.bytes + key.len() + change.weight() - earlier.map_or(0, |earlier| key.len() + earlier.weight());
        if bytes > WRITTEN_BYTES_MAX {
            return Err(format!("limit stateBytesPerStep={WRITTEN_BYTES_MAX} was reached by {bytes} bytes"));
        }
        writes.bytes = bytes;
        writes.changes.insert(key.to_owned(), change);
        Ok(())
    }
}
