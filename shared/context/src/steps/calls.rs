//! Numbers the code's step calls, and matches each call with what the history says about it.

use bytes::Bytes;
use stepwell_ambient::HashMap;
use stepwell_model::{Memo, Name, StepEvent, StepId, StepKind, StepResult, Timestamp};

use crate::Call;
use crate::steps::progress::Recorded;

#[derive(Default)]
pub(crate) struct Calls {
    count: Call,
    occurrences: HashMap<Name, u32>,
    /// The steps in the history that the code has not called yet.
    recorded: HashMap<StepId, Recorded>,
    /// The results that a person has pinned, by the step's name.
    pins: Memo,
    /// When each sleep or wait started in the earlier run, if this run is a reset.
    wait_starts: HashMap<StepId, Timestamp>,
    /// The steps that the code has called, if the driver has asked for them.
    trace: Option<Vec<StepId>>,
}

impl Calls {
    pub fn count(&self) -> Call {
        self.count
    }

    pub fn next_number(&mut self) -> Call {
        self.count += 1;
        self.count - 1
    }

    /// Counts a call of the step with this name.
    pub fn add(&mut self, name: &str) -> (Call, StepId) {
        let name = Name::from(name);
        let occurrence = self.occurrences.entry(name.clone()).or_default();
        *occurrence += 1;
        let id = StepId { name, occurrence: *occurrence, undo: false };
        if let Some(trace) = &mut self.trace {
            trace.push(id.clone());
        }
        (self.next_number(), id)
    }

    /// Returns the id that the next call with this name will get.
    pub fn next_step_id(&self, name: &str) -> StepId {
        let occurrence = self.occurrences.get(name).map_or(1, |calls| calls + 1);
        StepId { name: name.into(), occurrence, undo: false }
    }

    pub fn trace(&mut self) -> &[StepId] {
        self.trace.get_or_insert_default()
    }

    pub fn pin(&mut self, pins: Memo) {
        self.pins = pins;
    }

    pub fn pinned_result(&self, name: &str) -> Option<Bytes> {
        self.pins.get(name).cloned()
    }

    pub fn inherit_wait_start(&mut self, step: StepId, at: Timestamp) {
        self.wait_starts.insert(step, at);
    }

    pub fn start_of_wait(&self, name: &str, now: Timestamp) -> Timestamp {
        if self.wait_starts.is_empty() {
            return now;
        }
        self.wait_starts.get(&self.next_step_id(name)).copied().unwrap_or(now)
    }

    pub fn take_recorded(&mut self, step: &StepId) -> Option<Recorded> {
        self.recorded.remove(step)
    }

    pub fn has_recorded_result(&self, step: &StepId) -> bool {
        matches!(self.recorded.get(step), Some(Recorded::Finished { .. }))
    }

    pub fn has_recorded_attempt(&self, step: &StepId) -> bool {
        matches!(self.recorded.get(step), Some(Recorded::Unfinished(progress)) if progress.attempt > 0)
    }

    /// Adds a history event to the record of its step.
    pub fn replay(&mut self, index: usize, at: Timestamp, step: StepId, event: StepEvent) {
        match event {
            StepEvent::Finished(StepResult { kind, attempt, outcome, .. }) => {
                self.recorded.insert(step, Recorded::Finished { kind, index, at, attempts: attempt, outcome });
            }
            StepEvent::CommandIssued { command, .. } if command.kind() != StepKind::Task => {
                let first =
                    Recorded::Command { kind: command.kind(), started_at: at, until: command.until(), times: 0 };
                if let Recorded::Command { times, .. } = self.recorded.entry(step).or_insert(first) {
                    *times += 1;
                }
            }
            event => {
                let entry = self.recorded.entry(step).or_insert_with(|| Recorded::Unfinished(Box::default()));
                if let Recorded::Unfinished(progress) = entry {
                    progress.replay(at, &event);
                }
            }
        }
    }
}
