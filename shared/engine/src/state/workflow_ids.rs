//! The latest run of each workflow id that the scheduler knows of.

use stepwell_ambient::HashMap;
use stepwell_model::{Digest, Position, Run, RunId, Status, Timestamp};

use crate::state::recent::Recent;

/// The runs are keyed by a digest, which is smaller than most workflow ids.
#[derive(Default)]
pub(crate) struct WorkflowIds {
    open: HashMap<Digest, RunId>,
    pub closed: Recent<Digest, (RunId, Status)>,
}

fn key(organization: &str, workflow_id: &str) -> Digest {
    Digest::of(&[organization.as_bytes(), workflow_id.as_bytes()])
}

fn key_of(run: &Run) -> Option<Digest> {
    Some(key(&run.organization, run.workflow_id.as_ref()?))
}

impl WorkflowIds {
    /// Returns the latest run with the workflow id, and its status if it has ended.
    pub fn latest(&self, organization: &str, workflow_id: &str) -> Option<(RunId, Option<Status>)> {
        let key = key(organization, workflow_id);
        let closed = || self.closed.get(&key).map(|(run, status)| (*run, Some(*status)));
        self.open.get(&key).map(|run| (*run, None)).or_else(closed)
    }

    pub fn opened(&mut self, run: &Run) {
        if let Some(key) = key_of(run) {
            self.open.insert(key, run.id);
        }
    }

    pub fn ended(&mut self, run: &Run, at: Timestamp, position: Position) {
        if let Some(key) = key_of(run) {
            self.open.remove(&key);
            self.closed.remember(key, (run.id, run.status()), at, position);
        }
    }
}
