//! What the code is yet to be given: first its record, in the recorded order, and then what is new.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use stepwell_model::{Code, INLINE_BYTES_MAX, Level, Outcome, StepKind, Timestamp, Update, Value};

use crate::undo::Undo;
use crate::{Action, Call, Idle, Owner, RunContext};

/// About what the facts of one wait take, without its value.
const EVENT_BYTES: u64 = 640;

pub(crate) enum Item {
    Result { call: Call, kind: StepKind, attempts: u32, outcome: Outcome },
    Validate(Update),
    Update(Update),
    Undo(Undo),
    Ready(Action),
}

/// Each with the time that the code's clock shows from then on.
#[derive(Default)]
pub(crate) struct Queue {
    /// By their place in the history. A result enters when its step is called.
    recorded: BTreeMap<usize, (Item, Timestamp)>,
    new: VecDeque<(Item, Timestamp)>,
    growth: Growth,
}

/// The history's size as the code sees it. It counts what the code has been given, so that it repeats on replay.
#[derive(Clone, Copy, Default)]
pub struct Growth {
    pub events: u32,
    pub bytes: u64,
    pub suggests_continuing: bool,
    signals: u32,
    updates: u32,
}

impl Item {
    fn value_mut(&mut self) -> Option<&mut Value> {
        match self {
            Self::Result { outcome, .. } => outcome.as_mut().ok()?.as_mut(),
            Self::Validate(update) | Self::Update(update) => Some(&mut update.body),
            Self::Undo(undo) => undo.result.as_mut(),
            Self::Ready(_) => None,
        }
    }
}

impl Queue {
    pub fn replay(&mut self, place: usize, item: Item, at: Timestamp) {
        self.recorded.insert(place, (item, at));
    }

    pub fn push(&mut self, item: Item, at: Timestamp) {
        self.new.push_back((item, at));
    }

    pub fn is_empty(&self) -> bool {
        self.new.is_empty()
    }

    /// Nothing may come between an update's validator and its handler.
    pub fn has_update_first(&self) -> bool {
        matches!(self.new.front(), Some((Item::Validate(_) | Item::Update(_), _)))
    }

    /// Keeps only what is for running tries.
    pub fn withhold_from_workflow(&mut self) {
        self.recorded.clear();
        self.new.retain(|(item, _)| matches!(item, Item::Ready(_)));
    }

    fn first_value(&mut self) -> Option<&mut Value> {
        self.recorded.values_mut().next().or(self.new.front_mut())?.0.value_mut()
    }
}

impl RunContext {
    pub(crate) fn is_replaying(&mut self) -> bool {
        if self.undos.are_all_known(self.next_call) {
            self.queue.recorded.clear();
        }
        !self.queue.recorded.is_empty()
    }

    pub(crate) fn pop(&mut self, now: Timestamp) -> Result<Action, Idle> {
        let bytes = match self.queue.first_value() {
            Some(Value::Blob(blob)) => return Err(Idle::Needs(*blob)),
            // A longer one takes no room in the history.
            Some(value) if value.inline_bytes() <= INLINE_BYTES_MAX => value.inline_bytes() as u64,
            _ => 0,
        };
        let first = self.queue.recorded.pop_first().map(|(_, first)| first).or_else(|| self.queue.new.pop_front());
        let ((item, at), growth) = (first.expect("there is something to give"), &mut self.queue.growth);
        self.clock = self.clock.max(at);
        let action = match item {
            Item::Ready(action) => return Ok(action),
            // The executor stopped between this result and the end that it calls for.
            Item::Result { kind: StepKind::Run | StepKind::Task, outcome: Err(error), .. }
                if error.code == Code::FatalError =>
            {
                self.fail(*error, now);
                return self.next(now);
            }
            Item::Undo(undo) => return Ok(self.begin_undo(undo, now)),
            Item::Validate(update) => return Ok(self.validate(update)),
            Item::Result { call, kind, attempts, outcome } => {
                let copies = if kind == StepKind::Run { 1 } else { 2 };
                growth.signals += u32::from(kind == StepKind::WaitForSignal && matches!(outcome, Ok(Some(_))));
                growth.events += attempts.max(1);
                growth.bytes += EVENT_BYTES * u64::from(attempts.max(1)) + copies * bytes;
                Action::Deliver { call, outcome: outcome.map(|value| value.map(inline)) }
            }
            Item::Update(Update { id, name, body }) => {
                (growth.updates, growth.bytes) = (growth.updates + 1, growth.bytes + EVENT_BYTES + 2 * bytes);
                Action::Update { id, name, body: inline(body) }
            }
        };
        let Growth { events, bytes, signals, updates, suggests_continuing } = *growth;
        if !suggests_continuing && self.limits.suggests_continuing(events, bytes, signals, updates) {
            growth.suggests_continuing = true;
            let warning = "the history has reached a fifth of its limit; go on with run.continueAsNew";
            self.log(Owner::Workflow, Level::Warn, warning.to_owned(), now);
        }
        Ok(action)
    }

    /// The bytes that [`Idle::Needs`] asked for.
    pub fn provide(&mut self, bytes: Bytes) {
        if let Some(value @ Value::Blob(_)) = self.queue.first_value() {
            *value = Value::Inline(bytes);
        }
    }

    pub fn growth(&self) -> Growth {
        self.queue.growth
    }
}

pub(crate) fn inline(value: Value) -> Bytes {
    match value {
        Value::Inline(bytes) => bytes,
        Value::Blob(_) => unreachable!("a value is fetched before it is delivered"),
    }
}
