//! The changing state of a run, such as its pending steps and the runs that await it. Like the rest of the run's
//! record, this state is folded from the history.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Answer, Arrival, Awaiter, Decision, Fact, FactKind, Finish, Memo, Pending, Run, RunId, Source, StepFact, StepId,
    StepKind, Timestamp, UpdateFact, merge_memo,
};

/// How long before the start of a wait an event may have been published and still match.
pub const LOOK_BACK: Duration = Duration::from_secs(60);

/// The part of a run's record that most runs never need. It is allocated on first use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ties {
    pub memo: Memo,
    pub pending: Vec<Pending>,
    pub awaiters: Vec<Awaiter>,
    /// Whether another run already awaited this run before its first claim.
    pub was_awaited: bool,
    /// The times of the recent events that the run has received, so that no event is delivered to the run twice.
    pub heard: BTreeSet<Timestamp>,
    pub arrivals: u32,
    pub signals: u32,
    pub unread_signals: u32,
    pub updates: u32,
    /// The decision on the run's latest approval.
    pub decision: Option<Decision>,
    pub paused: bool,
    pub cancel: Cancel,
    pub undoable: bool,
    /// Whether the run's ending is decided, so that only undos are left.
    pub ending_decided: bool,
    pub has_undone: bool,
    pub failed_undos: u32,
    /// Whether the run has yet to copy what it inherits from an earlier run.
    pub inheriting: bool,
    /// The run's input, which is retained if a retry or a cron tick will need it.
    pub source: Option<Source>,
    pub next_run: Option<RunId>,
    /// The index of the history event with which the run first responded to its caller.
    pub responded: Option<u32>,
    #[serde(default, skip_serializing_if = "crate::InboxCounts::is_empty")]
    pub inbox: crate::InboxCounts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Cancel {
    #[default]
    #[serde(rename = "NotAsked")]
    NotAsked,
    #[serde(rename = "Asked")]
    Asked,
    #[serde(rename = "Seen")]
    Seen,
}

impl Ties {
    pub fn pending_for(&self, step: &StepId) -> Option<&Pending> {
        self.pending.iter().find(|pending| pending.step == *step)
    }

    fn arrive(&mut self, arrival: &Arrival, at: Timestamp) {
        self.arrivals += 1;
        match arrival {
            Arrival::Signal(_) => {
                self.signals += 1;
                self.unread_signals += 1;
            }
            Arrival::Cancel(_) => self.cancel = Cancel::Asked,
            Arrival::Stop(_) => self.ending_decided = true,
            Arrival::Answer { answer: Answer::Event { at: event, .. }, .. } => {
                while self.heard.first().is_some_and(|oldest| *oldest + LOOK_BACK < at) {
                    self.heard.pop_first();
                }
                self.heard.insert(*event);
            }
            Arrival::Answer { answer: Answer::Decided(result), .. } => self.decision = Some(result.decision),
            Arrival::Answer { .. } | Arrival::Update(_) | Arrival::Release => {}
        }
    }
}

impl FactKind {
    /// Returns the step whose pending entry this history event removes, if the step has such an entry.
    pub fn settles(&self) -> Option<&StepId> {
        match self {
            Self::Step { step, fact: StepFact::Finished(_) } => Some(step),
            Self::Registered(pending) => Some(&pending.step),
            Self::Arrived(arrival) => {
                if let Arrival::Answer { step, .. } = &**arrival {
                    Some(step)
                } else {
                    None
                }
            }
            _ => None,
        }
    }
}

impl Run {
    pub fn ties(&self) -> &Ties {
        static NONE: std::sync::LazyLock<Ties> = std::sync::LazyLock::new(Ties::default);
        self.ties.as_deref().unwrap_or_else(|| &NONE)
    }

    pub(crate) fn ties_mut(&mut self) -> &mut Ties {
        self.ties.get_or_insert_default()
    }

    pub(crate) fn tie(&mut self, Fact { at, kind }: &Fact) {
        if let Some((ties, step)) = self.ties.as_mut().zip(kind.settles()) {
            ties.pending.retain(|pending| pending.step != *step);
        }
        self.count_inbox(kind);
        match (kind, kind.unwrapped()) {
            (FactKind::Arrived(arrival), _) => self.ties_mut().arrive(arrival, *at),
            // The only inherited messages are signals. They do not count towards the limit on signals sent to this run.
            (_, FactKind::Arrived(_)) => self.ties_mut().unread_signals += 1,
            (_, FactKind::Step { fact: StepFact::Finished(Finish { kind, outcome, .. }), .. }) => match (kind, outcome)
            {
                (StepKind::WaitForSignal, Ok(Some(_))) => {
                    self.ties_mut().unread_signals = self.ties().unread_signals.saturating_sub(1);
                }
                (StepKind::Respond, Ok(_)) if self.ties().responded.is_none() => {
                    self.ties_mut().responded = Some(self.length - 1);
                }
                (StepKind::Undo, Ok(_)) => self.ties_mut().has_undone = true,
                (StepKind::Undo, Err(_)) => self.ties_mut().failed_undos += 1,
                _ => {}
            },
            (_, FactKind::Step { fact: StepFact::Undone { .. }, .. }) => self.ties_mut().has_undone = true,
            (_, FactKind::Update(fact)) if matches!(**fact, UpdateFact::Accepted(_)) => self.ties_mut().updates += 1,
            (FactKind::Registered(pending), _) => self.ties_mut().pending.push((**pending).clone()),
            (FactKind::AwaitedBy(awaiter), _) => {
                self.ties_mut().awaiters.push(awaiter.clone());
                if self.claims == 0 {
                    self.ties_mut().was_awaited = true;
                }
            }
            (FactKind::Memo(change), _) => merge_memo(&mut self.ties_mut().memo, change),
            (FactKind::Paused, _) => self.ties_mut().paused = true,
            (FactKind::Resumed, _) => self.ties_mut().paused = false,
            (FactKind::Followed(next), _) => self.ties_mut().next_run = Some(*next),
            (FactKind::CancelSeen { .. }, _) => self.ties_mut().cancel = Cancel::Seen,
            (FactKind::Undoable, _) => self.ties_mut().undoable = true,
            (FactKind::Unwinding { .. }, _) => self.ties_mut().ending_decided = true,
            (FactKind::Inherited, _) => self.ties_mut().inheriting = false,
            (FactKind::Ended(_), _) => self.untie(),
            _ => {}
        }
    }

    /// Drops the state that only the scheduler needs, and only while the run is open.
    pub(crate) fn untie(&mut self) {
        if let Some(ties) = &mut self.ties {
            ties.pending = Vec::new();
            ties.awaiters = Vec::new();
            ties.heard = BTreeSet::new();
            ties.source = None;
        }
    }
}
