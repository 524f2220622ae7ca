//! Entries that the scheduler remembers for a while after the store has them: idempotency records, and the last run of
//! each workflow id.
//!
//! A sender's lookup result covers the journal up to some position. This memory either covers everything newer, or
//! reports that it cannot.

use std::collections::VecDeque;
use std::time::Duration;

use stepwell_ambient::HashMap;
use stepwell_model::{Position, Timestamp};

/// This is long enough that a sender's lookup result is nearly always still valid when its command arrives.
const RETAINED_FOR: Duration = Duration::from_secs(5);

pub(crate) struct Recent<K, V> {
    /// Each value has the position that the store must reach before the value may be forgotten.
    entries: HashMap<K, (V, Position)>,
    by_position: VecDeque<(Position, Timestamp, K)>,
    /// The position of the newest entry that was dropped.
    forgotten: Position,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self::after(Position::default())
    }
}

impl<K, V> Recent<K, V> {
    pub fn after(forgotten: Position) -> Self {
        Self { entries: HashMap::default(), by_position: VecDeque::new(), forgotten }
    }

    /// Returns whether a lookup at position `checked` is still valid for a key that is not in this memory.
    pub fn is_lookup_current(&self, checked: Position) -> bool {
        checked >= self.forgotten
    }
}

impl<K: std::hash::Hash + Eq + Clone, V> Recent<K, V> {
    pub fn get(&self, key: &K) -> Option<&V> {
        self.entries.get(key).map(|(value, _)| value)
    }

    pub fn remember(&mut self, key: K, value: V, at: Timestamp, position: Position) {
        self.entries.insert(key.clone(), (value, position));
        self.by_position.push_back((position, at, key));
    }

    pub fn forget(&mut self, recorded: Position, now: Timestamp) {
        let old = |(position, at, _): &mut (Position, Timestamp, K)| *position <= recorded && *at + RETAINED_FOR <= now;
        while let Some((position, _, key)) = self.by_position.pop_front_if(old) {
            if let std::collections::hash_map::Entry::Occupied(entry) = self.entries.entry(key)
                && entry.get().1 == position
            {
                entry.remove();
            }
            self.forgotten = position;
        }
    }
}
