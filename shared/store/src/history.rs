//! A history is stored in pieces that never change. They overlap when a write is repeated with more or less in it.

use std::ops::Range;

use anyhow::{Result, ensure};
use stepwell_model::{Fact, PAGE_BYTES, RunId, codec};

use crate::RunChange;

impl RunChange {
    /// The facts in pieces of about a page, each with its places in the history.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = (Range<u32>, &[Fact])> {
        let mut next = self.run.length - self.facts.len() as u32;
        stepwell_model::pieces(&self.facts, PAGE_BYTES, Fact::weight).map(move |piece| {
            let first = next;
            next += piece.len() as u32;
            (first..next, piece)
        })
    }
}

/// Joins the pieces that reach beyond `from`, which it must be given in the order of their ends.
pub struct HistoryPage {
    run: RunId,
    from: u32,
    facts: Vec<Fact>,
    bytes: usize,
    at_gap: bool,
}

impl HistoryPage {
    pub fn new(run: RunId, from: u32) -> Self {
        Self { run, from, facts: Vec::new(), bytes: 0, at_gap: false }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= PAGE_BYTES
    }

    pub fn add(&mut self, first: u32, piece: &[u8]) -> Result<()> {
        let overlap = self.next().checked_sub(first);
        self.at_gap = overlap.is_none();
        // A piece that fills the gap ends no earlier than this one, so it has all of this one too.
        let Some(overlap) = overlap else { return Ok(()) };
        for fact in codec::decode::<Vec<Fact>>(piece)?.into_iter().skip(overlap as usize) {
            self.bytes += fact.weight();
            self.facts.push(fact);
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<Fact>> {
        ensure!(!self.at_gap, "{} lacks its fact {}", self.run, self.next());
        Ok(self.facts)
    }

    fn next(&self) -> u32 {
        self.from + self.facts.len() as u32
    }
}
