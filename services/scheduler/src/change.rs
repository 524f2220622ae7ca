//! What an event means for those outside the core.

use stepwell_engine::State;
use stepwell_model::{Event, FactKind, NodeId, RunId};

use crate::dispatcher::LaneId;
use crate::watchers::holder;

pub enum Change {
    Paused(LaneId, bool),
    Run {
        id: RunId,
        /// It may want an executor now, and has no dispatch.
        readied: bool,
        ended: bool,
        /// Its holder, if that must hear of this.
        news_for: Option<NodeId>,
    },
}

impl Change {
    /// `state` is from before the event.
    pub fn of(event: &Event, state: &State, reported: Option<RunId>) -> Option<Self> {
        let (id, facts) = match event {
            Event::Run { id, facts, .. } => (*id, facts),
            Event::WorkflowPaused { organization, workflow, paused } => {
                return Some(Self::Paused((organization.clone(), workflow.clone()), *paused));
            }
            _ => return None,
        };
        let (mut readied, mut ended, mut news) = (false, false, false);
        for fact in facts {
            match fact.kind {
                FactKind::Accepted(_) | FactKind::Woken | FactKind::HandedBack | FactKind::HolderLost => readied = true,
                FactKind::Resumed => (readied, news) = (true, true),
                FactKind::Arrived(_) | FactKind::Paused => news = true,
                FactKind::Ended(_) => (ended, news) = (true, news || reported != Some(id)),
                _ => {}
            }
        }
        Some(Self::Run { id, readied, ended, news_for: news.then(|| state.run(id).and_then(holder)).flatten() })
    }
}
