//! Commands with which an ingress passes on the signals that a run left unread.

use serde::{Deserialize, Serialize};

use crate::{Document, Evidence, Name, RunId, Signal, SignalStart};

/// Asks for a page of an organization's `UnreadSignals` records, ordered by run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetLeftovers {
    pub organization: Name,
    pub after: Option<RunId>,
}

/// Takes the next step in settling a run's unread signals. The reply has the updated record, or `None` once all the
/// signals are settled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SettleLeftovers {
    pub organization: Name,
    pub run: RunId,
    pub evidence: Evidence,
    pub step: LeftoverStep,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LeftoverStep {
    /// Starts the next run with this input. `None` means that no signal starts a run.
    #[serde(rename = "Begin")]
    Begin(Option<(Box<SignalStart>, Document)>),
    /// Creates dead letters. The step applies only if exactly `from` dead letters have been created so far, so that a
    /// repeat does nothing.
    #[serde(rename = "Letters")]
    Letters { from: u32, letters: Vec<LeftoverLetter>, is_last: bool },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeftoverLetter {
    pub signal: Signal,
    pub reason: crate::Refusal,
    pub goes_with_reset: bool,
}
