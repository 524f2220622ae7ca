//! What the changing requests of one step may have done outside, and so which requests it may still send.

use stepwell_ambient::{HashMap, HashSet};
use stepwell_model::Digest;

/// The hash of a request's `Idempotency-Key`, if it has one.
pub(crate) type Key = Option<Digest>;

#[derive(Default)]
pub(crate) struct Effects {
    /// Requests of this try that have taken effect, or may have.
    applied: HashMap<Key, u32>,
    /// Keys of such requests of earlier tries.
    applied_before: HashSet<Digest>,
    /// Keys that must be sent again before a new one can be believed to be a new request.
    owed: HashSet<Digest>,
    /// Of every request so far, whatever came of it.
    known: HashSet<Key>,
}

impl Effects {
    pub fn next_try(&mut self) {
        self.applied_before.extend(self.applied.drain().filter_map(|(key, _)| key));
        self.owed.clone_from(&self.applied_before);
    }

    /// A request with an unfamiliar key may be an earlier one for which a library drew another random key.
    pub fn allows(&self, key: Key) -> bool {
        self.owed.is_empty() || self.known.contains(&key)
    }

    pub fn begin(&mut self, key: Key) {
        *self.applied.entry(key).or_default() += 1;
        self.known.insert(key);
        if let Some(key) = key {
            self.owed.remove(&key);
        }
    }

    pub fn refused(&mut self, key: Key) {
        if let Some(count) = self.applied.remove(&key).filter(|count| *count > 1) {
            self.applied.insert(key, count - 1);
        }
        // An error status for the repeat says nothing about the original.
        self.owed.extend(key.filter(|key| self.applied_before.contains(key)));
    }

    pub fn unanswered(&mut self, key: Digest) {
        self.owed.insert(key);
    }

    pub fn owes_a_repeat(&self) -> bool {
        !self.owed.is_empty()
    }

    /// Whether any try may have changed something.
    pub fn any(&self) -> bool {
        !self.applied.is_empty() || !self.applied_before.is_empty()
    }

    /// Whether repeating this try could repeat a change.
    pub fn has_unkeyed(&self) -> bool {
        self.applied.contains_key(&None)
    }
}
