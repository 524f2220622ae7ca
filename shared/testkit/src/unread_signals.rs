//! Starts the next run for the signals that a run has left unread, as an ingress does.

use stepwell_context::{inheritance_due, next_input, sort_signals, with_inheritance};
use stepwell_model::messages::{GetUnreadSignals, SettleUnreadSignals, UnreadSignalsStep};
use stepwell_model::{DEFAULT_ORGANIZATION, Document, LookupResult, Timestamp};

use crate::engine::Engine;

impl Engine {
    /// Settles the unread signals, and returns whether there were any. A test has no list of dead letters, so no dead
    /// letters are made.
    pub fn settle_unread_signals(&mut self) -> bool {
        let page = self.send(GetUnreadSignals { organization: DEFAULT_ORGANIZATION, after: None });
        for run in page.iter().map(|unread_signals| unread_signals.run) {
            let histories = std::iter::successors(Some(&self.histories[&run]), |history| {
                inheritance_due(history).map(|inherits| &self.histories[&inherits.from])
            });
            let history = with_inheritance(histories.cloned().collect(), Timestamp::now());
            let first = next_input(&sort_signals(&history))
                .map(|(start, body)| (start, Document { value: body, outline: None }));
            let letters = UnreadSignalsStep::Letters { from: 0, letters: Vec::new(), is_last: true };
            for step in [UnreadSignalsStep::StartNextRun(first), letters] {
                let lookup_result = LookupResult::default();
                if self
                    .send(SettleUnreadSignals { organization: DEFAULT_ORGANIZATION, run, lookup_result, step })
                    .is_err()
                {
                    // There is no room for another run now.
                    return false;
                }
            }
        }
        !page.is_empty()
    }
}
