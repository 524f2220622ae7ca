//! What the code is yet to be given: first its record, in the recorded order, and then what is new.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use stepwell_model::{Code, INLINE_BYTES_MAX, Level, Outcome, StepKind, Timestamp, Update, Value};

use crate::lifecycle::undo::Undo;
use crate::{Action, Call, Idle, Owner, RunContext};

/// About what the facts of one wait take, without its value.
const EVENT_BYTES: u64 = 640;

pub(crate) enum Delivery {
    Result { call: Call, kind: StepKind, attempts: u32, outcome: Outcome },
    Validate(Update),
    Update(Update),
    Undo(Undo),
    Ready(Action),
}

/// Each with the time that the code's clock shows from then on.
pub(crate) struct Deliveries {
    /// By their place in the history. A result enters when its step is called.
    recorded: BTreeMap<usize, (Delivery, Timestamp)>,
    new: VecDeque<(Delivery, Timestamp)>,
    history_size: HistorySize,
    /// The time that code outside steps sees, which is that of the last result that it got.
    clock: Timestamp,
}

/// The history's size as the code sees it. It counts what the code has been given, so that it repeats on replay.
#[derive(Clone, Copy, Default)]
pub struct HistorySize {
    pub events: u32,
    pub bytes: u64,
    pub suggests_continuing: bool,
    signals: u32,
    updates: u32,
}

impl Delivery {
    fn value_mut(&mut self) -> Option<&mut Value> {
        match self {
            Self::Result { outcome, .. } => outcome.as_mut().ok()?.as_mut(),
            Self::Validate(update) | Self::Update(update) => Some(&mut update.body),
            Self::Undo(undo) => undo.result_mut(),
            Self::Ready(_) => None,
        }
    }
}

impl Deliveries {
    pub fn new(clock: Timestamp) -> Self {
        Self { recorded: BTreeMap::new(), new: VecDeque::new(), history_size: HistorySize::default(), clock }
    }

    pub fn start_clock(&mut self, at: Timestamp) {
        self.clock = at;
    }

    pub fn clock(&self) -> Timestamp {
        self.clock
    }

    pub fn history_size(&self) -> HistorySize {
        self.history_size
    }

    /// Supplies the bytes that [`Idle::Needs`] asked for.
    pub fn provide(&mut self, bytes: Bytes) {
        if let Some(value @ Value::Blob(_)) = self.first_value() {
            *value = Value::Inline(bytes);
        }
    }

    pub fn replay(&mut self, index: usize, delivery: Delivery, at: Timestamp) {
        self.recorded.insert(index, (delivery, at));
    }

    pub fn push(&mut self, delivery: Delivery, at: Timestamp) {
        self.new.push_back((delivery, at));
    }

    pub fn is_empty(&self) -> bool {
        self.new.is_empty()
    }

    /// Nothing may come between an update's validator and its handler.
    pub fn has_update_first(&self) -> bool {
        matches!(self.new.front(), Some((Delivery::Validate(_) | Delivery::Update(_), _)))
    }

    /// Keeps only what is for running attempts.
    pub fn withhold_from_workflow(&mut self) {
        self.recorded.clear();
        self.new.retain(|(delivery, _)| matches!(delivery, Delivery::Ready(_)));
    }

    fn first_value(&mut self) -> Option<&mut Value> {
        self.recorded.values_mut().next().or(self.new.front_mut())?.0.value_mut()
    }
}

impl RunContext {
    pub(crate) fn is_replaying(&mut self) -> bool {
        if self.undos.are_all_known(self.calls.count()) {
            self.deliveries.recorded.clear();
        }
        !self.deliveries.recorded.is_empty()
    }

    pub(crate) fn deliver_next(&mut self, now: Timestamp) -> Result<Action, Idle> {
        let bytes = match self.deliveries.first_value() {
            Some(Value::Blob(blob)) => return Err(Idle::Needs(*blob)),
            // A longer one takes no room in the history.
            Some(value) if value.inline_bytes() <= INLINE_BYTES_MAX => value.inline_bytes() as u64,
            _ => 0,
        };
        let first =
            self.deliveries.recorded.pop_first().map(|(_, first)| first).or_else(|| self.deliveries.new.pop_front());
        let (delivery, at) = first.expect("there is something to deliver");
        self.deliveries.clock = self.deliveries.clock.max(at);
        let history_size = &mut self.deliveries.history_size;
        let action = match delivery {
            Delivery::Ready(action) => return Ok(action),
            // The executor stopped between this result and the end that it calls for.
            Delivery::Result { kind: StepKind::Run | StepKind::Task, outcome: Err(error), .. }
                if error.code == Code::FatalError =>
            {
                self.fail(*error, now);
                return self.next_action(now);
            }
            Delivery::Undo(undo) => return Ok(self.begin_undo(undo, now)),
            Delivery::Validate(update) => return Ok(self.validate(update)),
            Delivery::Result { call, kind, attempts, outcome } => {
                let copies = if kind == StepKind::Run { 1 } else { 2 };
                history_size.signals += u32::from(kind == StepKind::WaitForSignal && matches!(outcome, Ok(Some(_))));
                history_size.events += attempts.max(1);
                history_size.bytes += EVENT_BYTES * u64::from(attempts.max(1)) + copies * bytes;
                Action::Deliver { call, outcome: outcome.map(|value| value.map(inline)) }
            }
            Delivery::Update(Update { id, name, body }) => {
                history_size.updates += 1;
                history_size.bytes += EVENT_BYTES + 2 * bytes;
                Action::Update { id, name, body: inline(body) }
            }
        };
        let HistorySize { events, bytes, signals, updates, suggests_continuing } = *history_size;
        if !suggests_continuing && self.run.limits().suggests_continuing(events, bytes, signals, updates) {
            history_size.suggests_continuing = true;
            let warning = "the history has reached a fifth of its limit; go on with run.continueAsNew";
            self.log(Owner::Workflow, Level::Warn, warning.to_owned(), now);
        }
        Ok(action)
    }
}

pub(crate) fn inline(value: Value) -> Bytes {
    match value {
        Value::Inline(bytes) => bytes,
        Value::Blob(_) => unreachable!("a value is fetched before it is delivered"),
    }
}
