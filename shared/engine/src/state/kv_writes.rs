//! Changes to workflows' key-value state that the store may not have yet. The values themselves are only in the store.

use std::collections::VecDeque;

use stepwell_ambient::HashMap;
use stepwell_model::{Digest, Position, StateChange, StateKey};

/// This limit keeps a reply within one message.
const CHANGES_MAX: usize = 10_000;

#[derive(Default)]
pub(crate) struct Writes {
    /// The changes to each key, at most one per commit. Only the first can be a `Set`, which makes earlier ones moot.
    by_key: HashMap<Digest, VecDeque<(Position, StateChange)>>,
    by_position: VecDeque<(Position, Digest, usize)>,
}

impl Writes {
    /// Remembers a change, and returns the number of bytes that it takes until it is recorded.
    pub fn apply(&mut self, key: &StateKey, change: StateChange, position: Position) -> usize {
        let entry_id = key.entry_id();
        let bytes = change.weight();
        let changes = self.by_key.entry(entry_id).or_default();
        let mergeable =
            |(at, last): &mut (Position, StateChange)| *at == position || matches!(last, StateChange::Set(_));
        let change = changes.pop_back_if(mergeable).map_or(change.clone(), |(_, last)| last.then(&change));
        if matches!(change, StateChange::Set(_)) {
            changes.clear();
        }
        changes.push_back((position, change));
        self.by_position.push_back((position, entry_id, bytes));
        bytes
    }

    pub fn since_recorded(&self, key: &StateKey) -> Option<Vec<(Position, StateChange)>> {
        let changes = self.by_key.get(&key.entry_id());
        (changes.map_or(0, VecDeque::len) <= CHANGES_MAX).then(|| changes.into_iter().flatten().cloned().collect())
    }

    /// Drops the changes that the store has, and returns the number of bytes freed.
    pub fn forget(&mut self, recorded: Position) -> usize {
        let mut freed = 0;
        while let Some((_, entry_id, bytes)) = self.by_position.pop_front_if(|(position, ..)| *position <= recorded) {
            freed += bytes;
            let Some(changes) = self.by_key.get_mut(&entry_id) else { continue };
            while changes.pop_front_if(|(position, _)| *position <= recorded).is_some() {}
            if changes.is_empty() {
                self.by_key.remove(&entry_id);
            }
        }
        freed
    }
}
