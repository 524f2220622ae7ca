//! A run's record, which is its history folded into one value. The scheduler and the recorder share this code.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Ending, Failure, HistoryEvent, HistoryEventKind, Holder, Name, NodeId, Origin, RunId, RunState, StartParameters,
    StepEvent, StepResult, Timestamp, Value, Wait,
};

/// The current state of a run, derived from its history by [`Run::apply`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub organization: Name,
    pub workflow: Name,
    pub version: Name,
    pub workflow_id: Option<String>,
    pub origin: Origin,
    pub origin_ref: Name,
    pub phase: Phase,
    pub started_at: Timestamp,
    pub first_started_at: Option<Timestamp>,
    pub claimed_at: Option<Timestamp>,
    /// The number of times that the run was claimed.
    pub claims: u32,
    pub restarts: u32,
    /// The number of holders that were lost since a step last finished.
    pub holders_lost_in_a_row: u32,
    /// The number of events in the run's history.
    pub length: u32,
    pub size: HistorySize,
    pub spent: TimeSpent,
    pub trace: Option<crate::Trace>,
    /// The executor that is asked first to resume the run.
    pub cached_by: Option<NodeId>,
    /// The start parameters, or `None` if they are all defaults. Most runs have neither this field nor the next.
    pub parameters: Option<Box<StartParameters>>,
    pub state: Option<Box<RunState>>,
    /// Why the run is blocked. This is set only in the scheduler's replies, where a ready run without a reason waits
    /// for a free executor.
    pub blocked_reason: Option<crate::BlockedReason>,
    /// The number of times that the run was woken after a wait.
    #[serde(default)]
    pub resumes: u32,
    /// The state of the task that the run waits for. This is set only in the scheduler's replies.
    pub task: Option<Box<crate::TaskState>>,
    #[serde(default)]
    pub has_effects: crate::HasEffects,
    /// The side effects that no step's result accounts for. Most runs have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effects: Option<Box<crate::Effects>>,
}

/// Where a run is in its lifecycle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// The run starts at this time.
    #[serde(rename = "Delayed")]
    Delayed(Timestamp),
    #[serde(rename = "InLine")]
    Queued(crate::AdmissionGate),
    /// The run waits for an executor.
    #[serde(rename = "Ready")]
    Ready,
    #[serde(rename = "Claimed")]
    Claimed {
        holder: Holder,
        /// The number of history events that were accepted under this claim.
        reported: u32,
    },
    #[serde(rename = "Waiting")]
    Waiting(Wait),
    #[serde(rename = "Ended")]
    Ended { at: Timestamp, ending: Ending },
}

/// What counts towards the history limits. Logs and recorded requests have caps of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HistorySize {
    pub events: u32,
    pub bytes: u64,
    pub blob_bytes: u64,
}

impl HistorySize {
    pub fn add(&mut self, event: &HistoryEvent) {
        if matches!(event.kind, HistoryEventKind::Log(_) | HistoryEventKind::Request(_)) {
            return;
        }
        // A step counts as one event however many history events its requests took. A wait counts as its step.
        if matches!(
            event.kind.original(),
            HistoryEventKind::Step { event: StepEvent::Finished(_) | StepEvent::AttemptFailed { .. }, .. }
        ) {
            self.events += 1;
        }
        self.bytes += event.weight() as u64;
        for value in event.kind.values() {
            if let Value::Blob(blob) = value {
                self.blob_bytes += blob.bytes;
            }
        }
    }
}

/// The limit that a run exceeds when its deadline passes.
#[derive(Clone, Copy, Debug)]
pub enum Deadline {
    /// A timeout, with the name of its option.
    Timeout { name: &'static str, duration: Duration },
    /// The lifetime that the run's plan allows, in hours.
    Lifetime(f64),
}

/// How a run has spent its time up to `until`, in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeSpent {
    pub until: Timestamp,
    pub on_executors: u64,
    /// The part of `on_executors` during which a step was running.
    pub in_steps: u64,
    pub waiting: u64,
}

impl Run {
    /// Returns the record before any history event is applied, or `None` if `first` is not an acceptance.
    pub fn from_first_event(id: RunId, first: &HistoryEvent) -> Option<Self> {
        let HistoryEventKind::Accepted(acceptance) = &first.kind else { return None };
        let parameters = acceptance.parameters.as_deref();
        let mut run = Self {
            id,
            organization: acceptance.organization.clone(),
            workflow: acceptance.workflow.clone(),
            version: acceptance.version.clone(),
            workflow_id: acceptance.workflow_id.clone(),
            origin: acceptance.origin,
            origin_ref: acceptance.origin_ref.clone(),
            phase: parameters.and_then(|parameters| parameters.not_before).map_or(Phase::Ready, Phase::Delayed),
            started_at: first.at,
            first_started_at: None,
            claimed_at: None,
            claims: 0,
            restarts: 0,
            holders_lost_in_a_row: 0,
            length: 0,
            size: HistorySize::default(),
            spent: TimeSpent { until: first.at, ..TimeSpent::default() },
            trace: acceptance.trace,
            cached_by: None,
            parameters: acceptance.parameters.clone(),
            state: None,
            blocked_reason: None,
            resumes: 0,
            task: None,
            has_effects: crate::HasEffects::None,
            effects: None,
        };
        if let Some(inherits) = parameters.and_then(|parameters| parameters.inherits.as_ref()) {
            run.state_mut().inheriting = true;
            // The earlier run's side effects count as this run's own, even if this run ends before it has copied them.
            if inherits.scope != crate::InheritanceScope::UnreadSignals {
                run.has_effects = crate::HasEffects::Some;
            }
        }
        if parameters.is_some_and(|parameters| parameters.options.retry.is_some() || parameters.options.cron.is_some())
        {
            run.state_mut().source = Some(acceptance.source.clone());
        }
        Some(run)
    }

    pub fn of_history(id: RunId, history: &[HistoryEvent]) -> Option<Self> {
        let mut run = Self::from_first_event(id, history.first()?)?;
        for event in history {
            run.apply(event);
        }
        Some(run)
    }

    pub fn apply(&mut self, event: &HistoryEvent) {
        self.length += 1;
        self.size.add(event);
        // Only these events have a time from the scheduler's clock, and only they change what the time is spent on.
        if event.kind.ends_claim() || !event.kind.is_reportable() {
            self.spent = self.spent_until(event.at);
        }
        if let Phase::Claimed { reported, .. } = &mut self.phase
            && event.kind.is_reportable()
        {
            *reported += 1;
        }
        self.apply_to_state(event);
        self.apply_effects(&event.kind);
        match &event.kind {
            HistoryEventKind::Claimed(holder) => {
                self.phase = Phase::Claimed { holder: *holder, reported: 0 };
                self.cached_by = None;
                self.claims += 1;
                self.claimed_at = Some(event.at);
                self.first_started_at.get_or_insert(event.at);
            }
            HistoryEventKind::HolderLost => {
                self.phase = Phase::Ready;
                self.restarts += 1;
                self.holders_lost_in_a_row += 1;
            }
            HistoryEventKind::Woken => {
                self.phase = Phase::Ready;
                if self.claims > 0 {
                    self.resumes += 1;
                }
            }
            HistoryEventKind::ClaimReleased | HistoryEventKind::Admitted => self.phase = Phase::Ready,
            HistoryEventKind::Queued(gate) => self.phase = Phase::Queued(*gate),
            HistoryEventKind::Suspended(wait) => {
                self.phase = Phase::Waiting(wait.clone());
                self.cached_by = wait.cached_by;
            }
            HistoryEventKind::Ended(Ending::ContinuedAsNew(_)) => {
                self.phase = Phase::Ended { at: event.at, ending: Ending::ContinuedAsNew(Value::null()) };
            }
            HistoryEventKind::Ended(ending) => self.phase = Phase::Ended { at: event.at, ending: ending.clone() },
            HistoryEventKind::Step { event: StepEvent::Finished(StepResult { busy_micros, .. }), .. } => {
                self.holders_lost_in_a_row = 0;
                self.spent.in_steps = self.spent.in_steps.saturating_add(*busy_micros);
            }
            HistoryEventKind::Step { event: StepEvent::AttemptFailed { busy_micros, .. }, .. } => {
                self.spent.in_steps = self.spent.in_steps.saturating_add(*busy_micros);
            }
            _ => {}
        }
    }

    /// Returns the time that the run will have spent by `time` if its phase does not change.
    pub fn spent_until(&self, time: Timestamp) -> TimeSpent {
        let mut spent = self.spent;
        let micros = time.since(spent.until).as_micros() as u64;
        match self.phase {
            Phase::Claimed { .. } => spent.on_executors += micros,
            Phase::Waiting(_) => spent.waiting += micros,
            Phase::Queued(_) if self.claims > 0 => spent.waiting += micros,
            Phase::Ready if self.claims > 0 && self.state().paused => spent.waiting += micros,
            _ => {}
        }
        TimeSpent { until: spent.until.max(time), ..spent }
    }

    pub fn parameters(&self) -> &StartParameters {
        static NONE: std::sync::LazyLock<StartParameters> = std::sync::LazyLock::new(StartParameters::default);
        self.parameters.as_deref().unwrap_or_else(|| &NONE)
    }

    /// Returns the earliest time at which the run was allowed to start.
    pub fn due_since(&self) -> Timestamp {
        self.parameters().not_before.unwrap_or(self.started_at)
    }

    /// Returns the run's earliest deadline, and the limit that sets it.
    pub fn deadline(&self) -> Option<(Timestamp, Deadline)> {
        let parameters = self.parameters.as_deref()?;
        if self.state().ending_decided {
            return None;
        }
        let options = &parameters.options;
        // The active timeout counts as if all the run's time on executors had been one unbroken stretch.
        let active_since = match self.phase {
            Phase::Claimed { .. } => Some(Timestamp(self.spent.until.0 - self.spent.on_executors as i64)),
            _ => None,
        };
        let timeouts = [
            (
                Some(parameters.chain_started_at.unwrap_or(self.started_at)),
                "executionTimeout",
                options.execution_timeout,
            ),
            (Some(self.due_since()), "runTimeout", options.run_timeout),
            (active_since, "activeTimeout", options.active_timeout),
        ];
        let timeouts = timeouts
            .into_iter()
            .filter_map(|(since, name, span)| Some((since? + span?.0, Deadline::Timeout { name, duration: span?.0 })));
        let lifetime = parameters
            .plan
            .as_ref()
            .and_then(|plan| Some((self.due_since() + plan.lifetime()?, Deadline::Lifetime(plan.run_lifetime_hours?))));
        timeouts.chain(lifetime).min_by_key(|(due, _)| *due)
    }

    /// Returns the earliest time at which a delay, a timer or a timeout ends one of the run's waits.
    pub fn wakes_at(&self) -> Option<Timestamp> {
        let own = match &self.phase {
            Phase::Delayed(until) => Some(*until),
            Phase::Waiting(wait) => wait.until,
            _ => None,
        };
        let pending = self.state.iter().flat_map(|state| &state.pending);
        pending.filter_map(|pending| pending.until).chain(own).min()
    }

    /// Returns the record as it is sent to an ingress, small enough for a message.
    pub fn for_ingress(mut self) -> Self {
        if let (Some(until), Phase::Waiting(wait)) = (self.wakes_at(), &mut self.phase) {
            wait.until = Some(until);
        }
        if self.waits_for_release()
            && let Phase::Waiting(wait) = &mut self.phase
        {
            wait.on = crate::WaitingOn::Release;
        }
        self.drop_scheduler_state();
        self
    }

    /// Returns the record as lists show it, without its output.
    pub fn for_list(mut self) -> Self {
        if let Phase::Ended { ending: Ending::Completed(output), .. } = &mut self.phase {
            *output = None;
        }
        self.for_ingress()
    }

    pub fn is_open(&self) -> bool {
        self.ending().is_none()
    }

    pub fn ending(&self) -> Option<&Ending> {
        if let Phase::Ended { ending, .. } = &self.phase { Some(ending) } else { None }
    }

    pub fn output(&self) -> Option<&Value> {
        if let Ending::Completed(output) = self.ending()? { output.as_ref() } else { None }
    }

    pub fn error(&self) -> Option<&Failure> {
        self.ending()?.error()
    }
}
