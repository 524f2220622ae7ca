//! What the scheduler sends to an executor or an ingress without being asked.

use serde::{Deserialize, Serialize};

use crate::messages::Dispatch;
use crate::{Name, Position, Run, RunId, Shard};

/// When the scheduler should send a run to the ingress that asked for it. Each watch fires once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Watch {
    #[serde(rename = "End")]
    End,
    /// The watch fires when the run responds or ends.
    #[serde(rename = "Answer")]
    Answer,
    #[serde(rename = "Change")]
    Change,
}

impl Watch {
    /// Returns whether the watch fires for `run`, which has just changed.
    pub fn is_due(self, run: &Run) -> bool {
        !run.is_open() || self == Self::Change || (self == Self::Answer && run.state().responded.is_some())
    }
}

/// A notification from the scheduler to one executor. Any notification may be lost, and the system recovers from that.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ExecutorNotification {
    /// The history of a run that the executor holds has new events.
    #[serde(rename = "News")]
    HistoryExtended(RunId),
    /// A run that this executor held last needs an executor again.
    #[serde(rename = "Resume")]
    Resume(Dispatch),
}

/// A notification from the scheduler to one ingress. The ingress also polls, so a notification may be lost.
#[derive(Serialize, Deserialize)]
pub enum IngressNotification<R> {
    #[serde(rename = "Run")]
    Run(R),
    /// A task queue of an organization has tasks.
    #[serde(rename = "Tasks", serialize_with = "crate::codec::pair")]
    Tasks { organization: Name, queue: Name },
    /// A run of this organization has ended with unread signals.
    #[serde(rename = "Leftovers")]
    UnreadSignals(Name),
    /// A secret of the shard changed at this position, so the runs that are sent afterwards may contain its value.
    #[serde(rename = "SecretsChanged")]
    SecretsChanged { shard: Shard, position: Position },
}
