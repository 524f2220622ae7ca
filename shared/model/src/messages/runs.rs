//! Commands that read runs.

use serde::{Deserialize, Serialize};

use crate::messages::{ListRuns, Watch};
use crate::{HistoryEventId, Name, RunId, StateKey, Target, Timestamp};

/// Asks for a run's record. The reply is `None` for a run that is closed and already in the store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetRun {
    pub organization: Name,
    pub target: Target,
    pub watch: Option<Watch>,
}

/// Asks for the changes to a key that the store may lack, oldest first. The reply is `None` while there are too many.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetState(pub StateKey);

/// Asks for the open approvals, newest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetApprovals {
    pub organization: Name,
    pub run: Option<RunId>,
    pub include_test: bool,
    pub before: Option<(Timestamp, HistoryEventId)>,
    pub limit: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetOpenRuns(pub ListRuns);

/// Asks for the resets and reruns that were derived from each of these runs. The reply has `None` for a run that must
/// be looked up in the store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetDerivedRuns {
    pub runs: Vec<RunId>,
}
