//! What an event means for those outside the core.

use stepwell_engine::State;
use stepwell_model::task::Environment;
use stepwell_model::{Awaited, Event, FactKind, Name, NodeId, RunId};

use crate::watchers::holder;

pub enum Change {
    /// Its runs may be for another pool now.
    Organization(Name),
    /// A secret of this organization was set or deleted.
    Secret(Name),
    /// A queue of an organization has a new task.
    Task(Name, Name),
    /// A run of an organization has ended with unread signals.
    Leftovers(Name),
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
    /// Gives whether `earlier` now stands for both.
    pub fn absorb(&mut self, earlier: &mut Self) -> bool {
        match (self, earlier) {
            (
                Self::Run { id, readied, ended, news_for },
                Self::Run { id: same, readied: was_readied, ended: had_ended, news_for: was_for },
            ) if id == same => {
                (*was_readied, *had_ended, *was_for) =
                    (*was_readied || *readied, *had_ended || *ended, was_for.or(*news_for));
                true
            }
            _ => false,
        }
    }

    /// `state` is from before the event.
    pub fn of(event: &Event, state: &State, reported: Option<RunId>) -> Option<Self> {
        let (id, facts) = match event {
            Event::Run { id, facts, .. } => (*id, facts),
            Event::OrganizationSet(organization, _) => return Some(Self::Organization(organization.clone())),
            Event::Leftovers(it) if it.letters == 0 => return Some(Self::Leftovers(it.organization.clone())),
            Event::SecretSet(secret) => return Some(Self::Secret(secret.organization.clone())),
            _ => return None,
        };
        let (mut readied, mut ended, mut news) = (false, false, false);
        for fact in facts {
            match fact.kind {
                FactKind::Accepted(_)
                | FactKind::Admitted
                | FactKind::Woken
                | FactKind::HandedBack
                | FactKind::HolderLost => readied = true,
                // Alone in its event.
                FactKind::Registered(ref pending)
                    if let Awaited::Task(task) = &pending.what
                        && task.lease.is_none() =>
                {
                    let run = state.run(id)?;
                    return Some(Self::Task(run.organization.clone(), Environment::of(run).queue_key(&task.queue)));
                }
                FactKind::Resumed => (readied, news) = (true, true),
                FactKind::Arrived(_) | FactKind::Paused => news = true,
                FactKind::Ended(_) => (ended, news) = (true, news || reported != Some(id)),
                _ => {}
            }
        }
        Some(Self::Run { id, readied, ended, news_for: news.then(|| state.run(id).and_then(holder)).flatten() })
    }
}
