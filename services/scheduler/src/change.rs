//! Works out what the leader must do about a journal event, such as dispatch a run or notify another service.

use stepwell_engine::State;
use stepwell_model::{Awaited, HistoryEventKind, JournalEvent, Name, NodeId, RunId, TaskEnvironment};

use crate::watchers::holder;

pub enum Change {
    /// The organization's settings changed, so its runs may belong to another pool now.
    Organization(Name),
    /// A secret of this organization was set or deleted.
    Secret(Name),
    /// A task queue has a new task.
    Task { organization: Name, queue: Name },
    /// A run of an organization has ended with unread signals.
    UnreadSignals(Name),
    Run {
        id: RunId,
        /// Whether the run may need an executor now, and has no dispatch.
        readied: bool,
        ended: bool,
        /// The executor that holds the run, if it must be notified of the change.
        holder_to_notify: Option<NodeId>,
    },
}

impl Change {
    /// Merges this change into `earlier` if both concern the same run, and returns whether it did.
    pub fn merge_into(&mut self, earlier: &mut Self) -> bool {
        match (self, earlier) {
            (
                Self::Run { id, readied, ended, holder_to_notify },
                Self::Run { id: earlier_id, readied: was_readied, ended: had_ended, holder_to_notify: earlier_holder },
            ) if id == earlier_id => {
                if *readied {
                    *was_readied = true;
                }
                if *ended {
                    *had_ended = true;
                }
                *earlier_holder = earlier_holder.or(*holder_to_notify);
                true
            }
            _ => false,
        }
    }

    /// Returns the change that `event` causes. `state` is the state before the event. `reported` is the run whose
    /// holder sent the report that is being decided, if there is such a run.
    pub fn of(event: &JournalEvent, state: &State, reported: Option<RunId>) -> Option<Self> {
        let (id, events) = match event {
            JournalEvent::Run { id, events, .. } => (*id, events),
            JournalEvent::OrganizationSet { organization, .. } => {
                return Some(Self::Organization(organization.clone()));
            }
            JournalEvent::UnreadSignals(unread) if unread.letters == 0 => {
                return Some(Self::UnreadSignals(unread.organization.clone()));
            }
            JournalEvent::SecretSet(secret) => return Some(Self::Secret(secret.organization.clone())),
            _ => return None,
        };
        let mut readied = false;
        let mut ended = false;
        let mut notify_holder = false;
        for history_event in events {
            match history_event.kind {
                HistoryEventKind::Accepted(_)
                | HistoryEventKind::Admitted
                | HistoryEventKind::Woken
                | HistoryEventKind::ClaimReleased
                | HistoryEventKind::HolderLost => readied = true,
                // This history event is always the only entry of its journal event, so returning early skips nothing.
                HistoryEventKind::Registered(ref pending)
                    if let Awaited::Task(task) = &pending.what
                        && task.lease.is_none() =>
                {
                    let run = state.run(id)?;
                    return Some(Self::Task {
                        organization: run.organization.clone(),
                        queue: TaskEnvironment::of(run).queue_key(&task.queue),
                    });
                }
                HistoryEventKind::Resumed => {
                    readied = true;
                    notify_holder = true;
                }
                HistoryEventKind::MessageReceived(_) | HistoryEventKind::Paused => notify_holder = true,
                HistoryEventKind::Ended(_) => {
                    ended = true;
                    if reported != Some(id) {
                        notify_holder = true;
                    }
                }
                _ => {}
            }
        }
        let holder_to_notify = if notify_holder { state.run(id).and_then(holder) } else { None };
        Some(Self::Run { id, readied, ended, holder_to_notify })
    }
}
