//! Starts the next run for the signals that a run has left unread, as an ingress does.

use stepwell_context::{inheritance_due, next_input, sort_signals, with_inheritance};
use stepwell_model::messages::{GetLeftovers, LeftoverStep, SettleLeftovers};
use stepwell_model::{DEFAULT_ORGANIZATION, Document, Evidence, Timestamp};

use crate::engine::Engine;

impl Engine {
    /// Settles the unread signals, and returns whether there were any. A test has no list of dead letters, so no dead
    /// letters are made.
    pub fn settle_leftovers(&mut self) -> bool {
        let page = self.send(GetLeftovers { organization: DEFAULT_ORGANIZATION, after: None });
        for run in page.iter().map(|leftovers| leftovers.run) {
            let histories = std::iter::successors(Some(&self.histories[&run]), |history| {
                inheritance_due(history).map(|inherits| &self.histories[&inherits.from])
            });
            let history = with_inheritance(histories.cloned().collect(), Timestamp::now());
            let first = next_input(&sort_signals(&history))
                .map(|(start, body)| (start, Document { value: body, outline: None }));
            let letters = LeftoverStep::Letters { from: 0, letters: Vec::new(), is_last: true };
            for step in [LeftoverStep::Begin(first), letters] {
                let evidence = Evidence::default();
                if self.send(SettleLeftovers { organization: DEFAULT_ORGANIZATION, run, evidence, step }).is_err() {
                    // There is no room for another run now.
                    return false;
                }
            }
        }
        !page.is_empty()
    }
}
