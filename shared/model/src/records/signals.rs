//! What the scheduler knows about a run's inbox, and the signals that a run leaves unread when it ends.
//!
//! The scheduler has only the size of an inbox. So when a run ends with unread signals and its chain ends too, the
//! scheduler records `UnreadSignals` in the same commit. An ingress then reads the run's history and sends the signals
//! to the scheduler.

use serde::{Deserialize, Serialize};

use crate::{
    Digest, HistoryEventKind, InboxMessage, Name, Run, RunId, StepEvent, StepKind, StepResult, UpdateEvent, Value,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signal {
    pub name: Name,
    pub body: Value,
    /// Set if the signal comes from a trigger with `start`. If such a signal is left unread, it starts the next run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start: Option<Box<SignalStart>>,
}

impl Signal {
    pub fn new(name: Name, body: Value) -> Self {
        Self { name, body, start: None }
    }
}

/// What is needed to start a run from a signal, as its trigger would.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SignalStart {
    pub workflow: Name,
    pub event: Name,
    /// What code sees as `run.trigger`.
    pub trigger: Value,
    /// Whether a run has already had the signal's body as its input.
    pub was_input: bool,
    pub passed_on: PassedOn,
}

/// Whether an earlier run left the signal unread and, if so, whether it was the first of that run's signals.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum PassedOn {
    #[serde(rename = "Never")]
    Never,
    #[serde(rename = "First")]
    First,
    #[serde(rename = "Later")]
    Later,
}

/// A number of signals or updates, and about how much room one copy of them takes in a history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InboxSize {
    pub count: u32,
    pub bytes: u64,
    pub blob_bytes: u64,
}

impl InboxSize {
    /// The allowance for the history events that a wait adds besides its value.
    const OVERHEAD_BYTES: usize = 300;

    pub fn of(name: &str, body: &Value) -> Self {
        let blob_bytes = if let Value::Blob(blob) = body { blob.bytes } else { 0 };
        Self { count: 1, bytes: (Self::OVERHEAD_BYTES + 2 * name.len() + body.inline_bytes()) as u64, blob_bytes }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            count: self.count.saturating_add(other.count),
            bytes: self.bytes.saturating_add(other.bytes),
            blob_bytes: self.blob_bytes.saturating_add(other.blob_bytes),
        }
    }

    pub fn minus(self, other: Self) -> Self {
        Self {
            count: self.count.saturating_sub(other.count),
            bytes: self.bytes.saturating_sub(other.bytes),
            blob_bytes: self.blob_bytes.saturating_sub(other.blob_bytes),
        }
    }
}

/// The sizes of what is in a run's inbox. They are folded from the run's history, like the rest of its record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InboxCounts {
    /// The unread signals. A record from an older release lacks the signals that arrived before the upgrade.
    signals: InboxSize,
    /// An estimate of the trigger data that the unread signals carry.
    trigger_bytes: u64,
    /// The signals that the run has copied from an earlier run so far.
    copied: InboxSize,
    /// The updates that the code has neither accepted nor rejected yet.
    pub updates: InboxSize,
    /// Whether the run has received a signal from a trigger with `start`.
    pub has_had_starts: bool,
}

impl InboxCounts {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Which signals a run copies from the run that it inherits from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InheritedSignals {
    /// An upper bound on the size of the signals. This much room is reserved until they are copied.
    pub size: InboxSize,
    pub which: WhichSignals,
}

impl InheritedSignals {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum WhichSignals {
    /// All signals that no other run has inherited.
    #[default]
    #[serde(rename = "All")]
    All,
    /// The signals that start the next run, which is this run.
    #[serde(rename = "FromTriggers")]
    FromTriggers,
    /// Only the signals that the earlier run has read. This is for a reset that follows another reset, or that follows
    /// the replay of one of the earlier run's dead letters.
    #[serde(rename = "Read")]
    Read,
}

impl Run {
    pub(crate) fn count_inbox(&mut self, kind: &HistoryEventKind) {
        let is_copy = matches!(kind, HistoryEventKind::Inherited(_));
        match kind.original() {
            HistoryEventKind::MessageReceived(message) => {
                let inbox = &mut self.state_mut().inbox;
                match &**message {
                    InboxMessage::Signal(signal) => {
                        let size = InboxSize::of(&signal.name, &signal.body);
                        inbox.signals = inbox.signals.plus(size);
                        if is_copy {
                            inbox.copied = inbox.copied.plus(size);
                        }
                        if let Some(start) = &signal.start {
                            inbox.has_had_starts = true;
                            inbox.trigger_bytes += crate::codec::length(start) as u64;
                        }
                    }
                    InboxMessage::Update(update) => {
                        inbox.updates = inbox.updates.plus(InboxSize::of(&update.name, &update.body));
                    }
                    _ => {}
                }
            }
            HistoryEventKind::Step {
                step,
                event: StepEvent::Finished(StepResult { kind: StepKind::WaitForSignal, outcome: Ok(Some(body)), .. }),
            } => {
                let inbox = &mut self.state_mut().inbox;
                inbox.trigger_bytes -= inbox.trigger_bytes / u64::from(inbox.signals.count.max(1));
                inbox.signals = inbox.signals.minus(InboxSize::of(&step.name, body));
            }
            HistoryEventKind::Update(event) if !is_copy => {
                let taken = match &**event {
                    UpdateEvent::Accepted(update) => InboxSize::of(&update.name, &update.body),
                    // A rejection does not repeat the body, so its bytes are released when no update waits.
                    UpdateEvent::Rejected { .. } => InboxSize { count: 1, ..InboxSize::default() },
                    UpdateEvent::Finished { .. } => return,
                };
                let updates = &mut self.state_mut().inbox.updates;
                *updates = if updates.count > 1 { updates.minus(taken) } else { InboxSize::default() };
            }
            _ => {}
        }
    }

    /// Returns the size of the signals that the run inherits and has yet to copy into its history.
    pub fn signals_to_copy(&self) -> InboxSize {
        if self.state().inheriting {
            self.parameters().inherited_signals.size.minus(self.state().inbox.copied)
        } else {
            InboxSize::default()
        }
    }

    /// Returns the size of the signals that the run's code has yet to read, whether or not they have been copied.
    pub fn unread_signals(&self) -> InboxSize {
        let state = self.state();
        InboxSize { count: state.unread_signals, ..state.inbox.signals }.plus(self.signals_to_copy())
    }

    /// Returns the room that the unread signals would take in the history of a run that inherits them.
    pub fn signals_to_hand_over(&self) -> InboxSize {
        self.unread_signals().plus(InboxSize { bytes: self.state().inbox.trigger_bytes, ..InboxSize::default() })
    }
}

/// Records that a run has ended with signals that may be unread, and that have not all been settled yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnreadSignals {
    pub organization: Name,
    pub run: RunId,
    pub workflow: Name,
    pub workflow_id: Option<String>,
    /// The next run gets this ancestry too, so that error and run-finished triggers cannot loop through that run.
    pub ancestry: crate::TriggerAncestry,
    pub size: InboxSize,
    pub next_run: NextRun,
    /// The number of signals that have become dead letters so far.
    pub letters: u32,
}

/// What has become of the unread signals that should start the next run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum NextRun {
    /// The next run that gets the workflow id inherits the signals, whoever starts that run.
    #[serde(rename = "Due")]
    Due,
    /// A run has inherited the signals, or there are no such signals.
    #[serde(rename = "Settled")]
    Settled,
    /// The signals become dead letters, for this reason.
    #[serde(rename = "Refused")]
    Refused(crate::Refusal),
}

/// The details of a dead letter that was an unread signal, apart from its body.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnreadSignal {
    pub name: Name,
    /// The run that did not read the signal.
    pub run: RunId,
    pub workflow_id: Option<String>,
    /// Whether the signal came from a trigger with `start`. A replay fires that trigger again.
    pub starts: bool,
    /// Whether a reset of the run inherits the signal, unless the dead letter is replayed first.
    pub goes_with_reset: bool,
}

impl UnreadSignal {
    /// Returns the key of the idempotency record that says which came first: a reset of the run, or a replay of one of
    /// its dead letters. The record of a reset has `created` set.
    pub fn record_key(run: RunId) -> Digest {
        Digest::from(run).derive(&[b"unread signals"])
    }
}
