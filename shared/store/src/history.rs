//! A history is stored in pieces, each with a fixed range of events. Pieces overlap when a write is repeated with more
//! or fewer events.

use std::ops::Range;

use anyhow::{Result, ensure};
use stepwell_model::{HistoryEvent, PAGE_BYTES, RunId, codec};

use crate::RunChange;

impl RunChange {
    /// Splits the new events into pieces of about one page, and returns each piece with its range of history indexes.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = (Range<u32>, &[HistoryEvent])> {
        let mut next = self.run.length - self.events.len() as u32;
        stepwell_model::pieces(&self.events, PAGE_BYTES, HistoryEvent::weight).map(move |piece| {
            let first = next;
            next += piece.len() as u32;
            (first..next, piece)
        })
    }
}

/// Builds a page of history from the pieces that end after `from`. The caller must add them in order of their ends.
pub struct HistoryPage {
    run: RunId,
    from: u32,
    events: Vec<HistoryEvent>,
    bytes: usize,
    at_gap: bool,
}

impl HistoryPage {
    pub fn new(run: RunId, from: u32) -> Self {
        Self { run, from, events: Vec::new(), bytes: 0, at_gap: false }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= PAGE_BYTES
    }

    pub fn add(&mut self, first: u32, piece: &[u8]) -> Result<()> {
        let overlap = self.next().checked_sub(first);
        self.at_gap = overlap.is_none();
        // A later piece that fills the gap ends no earlier than this piece, so it also has all of this piece's events.
        let Some(overlap) = overlap else { return Ok(()) };
        for event in codec::decode::<Vec<HistoryEvent>>(piece)?.into_iter().skip(overlap as usize) {
            self.bytes += event.weight();
            self.events.push(event);
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<HistoryEvent>> {
        ensure!(!self.at_gap, "{} lacks its history event {}", self.run, self.next());
        Ok(self.events)
    }

    fn next(&self) -> u32 {
        self.from + self.events.len() as u32
    }
}
