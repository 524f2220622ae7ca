//! A run's record: its history folded into one value. The scheduler and the recorder fold it with the same code.

use serde::{Deserialize, Serialize};

use crate::{Ending, Fact, FactKind, Failure, Holder, Name, Origin, RunId, StepFact, Timestamp, Value, Wait};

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
    /// How often it was claimed.
    pub claims: u32,
    pub restarts: u32,
    /// Holders lost since a step last finished.
    pub stops_in_a_row: u32,
    /// Facts in its history.
    pub length: u32,
    pub size: HistorySize,
    pub trace: Option<crate::Trace>,
    /// Set only in the scheduler's answers. A ready run without it waits for a free executor.
    pub waiting_for: Option<WaitingFor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum WaitingFor {
    Paused,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// Waits for an executor.
    Ready,
    Claimed {
        holder: Holder,
        /// Facts accepted under this claim.
        reported: u32,
    },
    Waiting(Wait),
    Ended {
        at: Timestamp,
        ending: Ending,
    },
}

/// What counts towards the history limits. Logs and recorded requests have caps of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HistorySize {
    pub events: u32,
    pub bytes: u64,
    pub blob_bytes: u64,
}

impl HistorySize {
    pub fn add(&mut self, fact: &Fact) {
        if matches!(fact.kind, FactKind::Log(_) | FactKind::Request(_)) {
            return;
        }
        // A step is one event however many facts its requests took, and a wait is that step.
        if matches!(fact.kind, FactKind::Step(_, StepFact::Finished { .. } | StepFact::TryFailed { .. })) {
            self.events += 1;
        }
        self.bytes += fact.weight() as u64;
        if let Some(Value::Blob(blob)) = fact.kind.value() {
            self.blob_bytes += blob.bytes;
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Queued,
    Running,
    Sleeping,
    Held,
    Paused,
    Completed,
    ContinuedAsNew,
    Failed,
    TimedOut,
    Cancelled,
    Terminated,
}

/// The groups into which statuses fall.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StatusGroup {
    Queued,
    Running,
    Held,
    Worked,
    Failed,
    Cancelled,
}

impl StatusGroup {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Queued | Self::Running | Self::Held)
    }
}

impl Status {
    pub fn group(self) -> StatusGroup {
        match self {
            Self::Queued => StatusGroup::Queued,
            Self::Running | Self::Sleeping => StatusGroup::Running,
            Self::Held | Self::Paused => StatusGroup::Held,
            Self::Completed | Self::ContinuedAsNew => StatusGroup::Worked,
            Self::Failed | Self::TimedOut => StatusGroup::Failed,
            Self::Cancelled | Self::Terminated => StatusGroup::Cancelled,
        }
    }
}

impl Run {
    /// The run before any fact is applied, if `first` is an acceptance.
    pub fn begin(id: RunId, first: &Fact) -> Option<Self> {
        let FactKind::Accepted(acceptance) = &first.kind else { return None };
        Some(Self {
            id,
            organization: acceptance.organization.clone(),
            workflow: acceptance.workflow.clone(),
            version: acceptance.version.clone(),
            workflow_id: acceptance.workflow_id.clone(),
            origin: acceptance.origin,
            origin_ref: acceptance.origin_ref.clone(),
            phase: Phase::Ready,
            started_at: first.at,
            first_started_at: None,
            claimed_at: None,
            claims: 0,
            restarts: 0,
            stops_in_a_row: 0,
            length: 0,
            size: HistorySize::default(),
            trace: acceptance.trace,
            waiting_for: None,
        })
    }

    pub fn apply(&mut self, fact: &Fact) {
        self.length += 1;
        self.size.add(fact);
        if let Phase::Claimed { reported, .. } = &mut self.phase {
            *reported += u32::from(fact.kind.is_reportable());
        }
        match &fact.kind {
            FactKind::Claimed(holder) => {
                self.phase = Phase::Claimed { holder: *holder, reported: 0 };
                self.claims += 1;
                self.claimed_at = Some(fact.at);
                self.first_started_at.get_or_insert(fact.at);
            }
            FactKind::HolderLost => {
                self.phase = Phase::Ready;
                self.restarts += 1;
                self.stops_in_a_row += 1;
            }
            FactKind::Woken | FactKind::HandedBack => self.phase = Phase::Ready,
            FactKind::Suspended(wait) => self.phase = Phase::Waiting(*wait),
            FactKind::Ended(ending) => self.phase = Phase::Ended { at: fact.at, ending: ending.clone() },
            FactKind::Step(_, StepFact::Finished { .. }) => self.stops_in_a_row = 0,
            FactKind::Accepted(_) | FactKind::Step(..) | FactKind::Log(_) | FactKind::Request(_) => {}
        }
    }

    pub fn status(&self) -> Status {
        match &self.phase {
            Phase::Ready if self.claims == 0 => Status::Queued,
            Phase::Ready | Phase::Claimed { .. } => Status::Running,
            Phase::Waiting(_) => Status::Sleeping,
            Phase::Ended { ending: Ending::Completed(_), .. } => Status::Completed,
            Phase::Ended { ending: Ending::Failed(_), .. } => Status::Failed,
            Phase::Ended { ending: Ending::Terminated(_), .. } => Status::Terminated,
        }
    }

    /// As lists give it.
    pub fn without_output(mut self) -> Self {
        if let Phase::Ended { ending: Ending::Completed(output), .. } = &mut self.phase {
            *output = None;
        }
        self
    }

    pub fn is_open(&self) -> bool {
        !matches!(self.phase, Phase::Ended { .. })
    }

    pub fn output(&self) -> Option<&Value> {
        match &self.phase {
            Phase::Ended { ending: Ending::Completed(output), .. } => output.as_ref(),
            _ => None,
        }
    }

    pub fn error(&self) -> Option<&Failure> {
        match &self.phase {
            Phase::Ended { ending: Ending::Failed(error) | Ending::Terminated(error), .. } => Some(error),
            _ => None,
        }
    }
}
