//! Trigger messages that only a run which looks back could use. Each becomes a dead letter if none does in time.

use std::collections::BTreeMap;

use stepwell_model::{DeadLetter, Event, LOOK_BACK, Timestamp};

use crate::Decider;

/// Keeps a commit small.
const LETTERS_MAX: usize = 8;

/// By the times of their broadcasts.
#[derive(Default)]
pub(crate) struct Unheard(BTreeMap<Timestamp, Box<DeadLetter>>);

impl Unheard {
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
    pub(crate) fn heard(&mut self, at: Timestamp) {
        if self.state.unheard.0.contains_key(&at) {
            self.emit(Event::Unheard(at, None));
        }
    }

    /// Gives whether there were any.
    pub(crate) fn give_up_unheard(&mut self) -> bool {
        let now = self.context.now;
        let due = self.state.unheard.0.iter().take_while(|(at, _)| **at + LOOK_BACK <= now).take(LETTERS_MAX);
        let due = Vec::from_iter(due.map(|(at, letter)| (*at, DeadLetter { at: now, ..DeadLetter::clone(letter) })));
        let any = !due.is_empty();
        for (at, letter) in due {
            self.emit(Event::DeadLetter(Box::new(letter)));
            self.emit(Event::Unheard(at, None));
        }
        any
    }
}
