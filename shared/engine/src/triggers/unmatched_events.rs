//! Trigger messages that matched nothing, but that a run may still find by looking back. Each message becomes a dead
//! letter if no run finds it in time.

use std::collections::BTreeMap;

use stepwell_model::{DeadLetter, JournalEvent, LOOK_BACK, Timestamp};

use crate::Decider;

/// This limit keeps a commit small.
const LETTERS_MAX: usize = 8;

/// The pending dead letters, by the time of their event's broadcast.
#[derive(Default)]
pub(crate) struct UnmatchedEvents(BTreeMap<Timestamp, Box<DeadLetter>>);

impl UnmatchedEvents {
    pub fn apply(&mut self, at: Timestamp, letter: Option<Box<DeadLetter>>) {
        match letter {
            Some(letter) => self.0.insert(at, letter),
            None => self.0.remove(&at),
        };
    }

    pub fn next_timer(&self) -> Option<Timestamp> {
        self.0.first_key_value().map(|(at, _)| *at + LOOK_BACK)
    }
}

impl Decider<'_> {
    pub(crate) fn mark_matched(&mut self, at: Timestamp) {
        if self.state.unmatched_events.0.contains_key(&at) {
            self.emit(JournalEvent::UnmatchedEvent { at, dead_letter: None });
        }
    }

    /// Turns the unmatched events whose time is up into dead letters. Returns whether there were any.
    pub(crate) fn expire_unmatched_events(&mut self) -> bool {
        let now = self.context.now;
        let due = self.state.unmatched_events.0.iter().take_while(|(at, _)| **at + LOOK_BACK <= now).take(LETTERS_MAX);
        let due = Vec::from_iter(due.map(|(at, letter)| (*at, DeadLetter { at: now, ..DeadLetter::clone(letter) })));
        let any = !due.is_empty();
        for (at, letter) in due {
            self.emit(JournalEvent::DeadLetter(Box::new(letter)));
            self.emit(JournalEvent::UnmatchedEvent { at, dead_letter: None });
        }
        any
    }
}
