//! Commands with which an ingress passes on the signals that a run left unread.

use serde::{Deserialize, Serialize};

use crate::{Document, LookupResult, Name, RunId, Signal, SignalStart};

/// Asks for a page of an organization's `UnreadSignals` records, ordered by run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetUnreadSignals {
    pub organization: Name,
    pub after: Option<RunId>,
}

/// Takes the next step in settling a run's unread signals. The reply has the updated record, or `None` once all the
/// signals are settled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SettleUnreadSignals {
    pub organization: Name,
    pub run: RunId,
    pub lookup_result: LookupResult,
    pub step: UnreadSignalsStep,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum UnreadSignalsStep {
    /// Starts the next run with this input. `None` means that no signal starts a run.
    #[serde(rename = "Begin")]
    StartNextRun(Option<(Box<SignalStart>, Document)>),
    /// Creates dead letters. The step applies only if exactly `from` dead letters have been created so far, so that a
    /// repeat does nothing.
    #[serde(rename = "Letters")]
    Letters { from: u32, letters: Vec<UndeliveredSignal>, is_last: bool },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UndeliveredSignal {
    pub signal: Signal,
    pub reason: crate::Refusal,
    pub goes_with_reset: bool,
}
