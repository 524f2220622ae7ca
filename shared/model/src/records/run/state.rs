//! The changing state of a run, such as its pending steps and the runs that await it. Like the rest of the run's
//! record, this state is folded from the history.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Answer, Awaiter, Decision, HistoryEvent, HistoryEventKind, InboxMessage, Memo, Pending, Run, RunId, RunInput,
    StepEvent, StepId, StepKind, StepResult, Timestamp, UpdateEvent, merge_memo,
};

/// How long before the start of a wait an event may have been published and still match.
pub const LOOK_BACK: Duration = Duration::from_secs(60);

/// The part of a run's record that most runs never need. It is allocated on first use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunState {
    pub memo: Memo,
    pub pending: Vec<Pending>,
    pub awaiters: Vec<Awaiter>,
    /// Whether another run already awaited this run before its first claim.
    pub was_awaited: bool,
    /// The times of the recent events that the run has received, so that no event is delivered to the run twice.
    pub received_events: BTreeSet<Timestamp>,
    pub inbox_messages: u32,
    pub signals: u32,
    pub unread_signals: u32,
    pub updates: u32,
    /// The decision on the run's latest approval.
    pub decision: Option<Decision>,
    pub paused: bool,
    pub cancel: CancelState,
    pub undoable: bool,
    /// Whether the run's ending is decided, so that only undos are left.
    pub ending_decided: bool,
    pub has_undone: bool,
    pub failed_undos: u32,
    /// Whether the run has yet to copy what it inherits from an earlier run.
    pub inheriting: bool,
    /// The run's input, which is retained if a retry or a cron tick will need it.
    pub source: Option<RunInput>,
    pub next_run: Option<RunId>,
    /// The index of the history event with which the run first responded to its caller.
    pub responded: Option<u32>,
    #[serde(default, skip_serializing_if = "crate::InboxCounts::is_empty")]
    pub inbox: crate::InboxCounts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum CancelState {
    #[default]
    #[serde(rename = "NotAsked")]
    NotRequested,
    #[serde(rename = "Asked")]
    Requested,
    #[serde(rename = "Seen")]
    Seen,
}

impl RunState {
    pub fn pending_for(&self, step: &StepId) -> Option<&Pending> {
        self.pending.iter().find(|pending| pending.step == *step)
    }

    fn apply_inbox_message(&mut self, message: &InboxMessage, at: Timestamp) {
        self.inbox_messages += 1;
        match message {
            InboxMessage::Signal(_) => {
                self.signals += 1;
                self.unread_signals += 1;
            }
            InboxMessage::Cancel(_) => self.cancel = CancelState::Requested,
            InboxMessage::Stop(_) => self.ending_decided = true,
            InboxMessage::Answer { answer: Answer::Event { at: event, .. }, .. } => {
                while self.received_events.first().is_some_and(|oldest| *oldest + LOOK_BACK < at) {
                    self.received_events.pop_first();
                }
                self.received_events.insert(*event);
            }
            InboxMessage::Answer { answer: Answer::Decided(result), .. } => self.decision = Some(result.decision),
            InboxMessage::Answer { .. } | InboxMessage::Update(_) | InboxMessage::Release => {}
        }
    }
}

impl HistoryEventKind {
    /// Returns the step whose pending entry this history event removes, if the step has such an entry.
    pub fn settles(&self) -> Option<&StepId> {
        match self {
            Self::Step { step, event: StepEvent::Finished(_) } => Some(step),
            Self::Registered(pending) => Some(&pending.step),
            Self::MessageReceived(message) => {
                if let InboxMessage::Answer { step, .. } = &**message {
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
    pub fn state(&self) -> &RunState {
        static NONE: std::sync::LazyLock<RunState> = std::sync::LazyLock::new(RunState::default);
        self.state.as_deref().unwrap_or_else(|| &NONE)
    }

    pub(crate) fn state_mut(&mut self) -> &mut RunState {
        self.state.get_or_insert_default()
    }

    pub(crate) fn apply_to_state(&mut self, HistoryEvent { at, kind }: &HistoryEvent) {
        if let Some((state, step)) = self.state.as_mut().zip(kind.settles()) {
            state.pending.retain(|pending| pending.step != *step);
        }
        self.count_inbox(kind);
        match (kind, kind.original()) {
            (HistoryEventKind::MessageReceived(message), _) => self.state_mut().apply_inbox_message(message, *at),
            // The only inherited messages are signals. They do not count towards the limit on signals sent to this run.
            (_, HistoryEventKind::MessageReceived(_)) => self.state_mut().unread_signals += 1,
            (_, HistoryEventKind::Step { event: StepEvent::Finished(StepResult { kind, outcome, .. }), .. }) => {
                match (kind, outcome) {
                    (StepKind::WaitForSignal, Ok(Some(_))) => {
                        self.state_mut().unread_signals = self.state().unread_signals.saturating_sub(1);
                    }
                    (StepKind::Respond, Ok(_)) if self.state().responded.is_none() => {
                        self.state_mut().responded = Some(self.length - 1);
                    }
                    (StepKind::Undo, Ok(_)) => self.state_mut().has_undone = true,
                    (StepKind::Undo, Err(_)) => self.state_mut().failed_undos += 1,
                    _ => {}
                }
            }
            (_, HistoryEventKind::Step { event: StepEvent::Undone { .. }, .. }) => self.state_mut().has_undone = true,
            (_, HistoryEventKind::Update(event)) if matches!(**event, UpdateEvent::Accepted(_)) => {
                self.state_mut().updates += 1
            }
            (HistoryEventKind::Registered(pending), _) => self.state_mut().pending.push((**pending).clone()),
            (HistoryEventKind::AwaitedBy(awaiter), _) => {
                self.state_mut().awaiters.push(awaiter.clone());
                if self.claims == 0 {
                    self.state_mut().was_awaited = true;
                }
            }
            (HistoryEventKind::Memo(change), _) => merge_memo(&mut self.state_mut().memo, change),
            (HistoryEventKind::Paused, _) => self.state_mut().paused = true,
            (HistoryEventKind::Resumed, _) => self.state_mut().paused = false,
            (HistoryEventKind::SuccessorStarted(next), _) => self.state_mut().next_run = Some(*next),
            (HistoryEventKind::CancelSeen { .. }, _) => self.state_mut().cancel = CancelState::Seen,
            (HistoryEventKind::Undoable, _) => self.state_mut().undoable = true,
            (HistoryEventKind::Unwinding { .. }, _) => self.state_mut().ending_decided = true,
            (HistoryEventKind::InheritanceCompleted, _) => self.state_mut().inheriting = false,
            (HistoryEventKind::Ended(_), _) => self.drop_scheduler_state(),
            _ => {}
        }
    }

    /// Drops the state that only the scheduler needs, and only while the run is open.
    pub(crate) fn drop_scheduler_state(&mut self) {
        if let Some(state) = &mut self.state {
            state.pending = Vec::new();
            state.awaiters = Vec::new();
            state.received_events = BTreeSet::new();
            state.source = None;
        }
    }
}
