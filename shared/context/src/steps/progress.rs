//! How far a step has come, according to the history.

use stepwell_model::{Ask, Code, Failure, Outcome, StepFact, StepKind, Timestamp};

use crate::steps::rate_limit::RateLimitState;

pub(crate) enum Recorded {
    Finished { kind: StepKind, index: usize, at: Timestamp, attempts: u32, outcome: Outcome },
    Command { kind: StepKind, started_at: Timestamp, until: Option<Timestamp>, times: u32 },
    Unfinished(Box<Progress>),
}

/// How far the attempts of a step have come.
#[derive(Default)]
pub(crate) struct Progress {
    pub attempt: u32,
    /// An attempt that a crash cut short is not among them, so it uses up no retry.
    pub failures: u32,
    pub retry_at: Option<Timestamp>,
    /// When the last attempt began, if it never ended.
    pub interrupted: Option<Timestamp>,
    pub rate_limit: RateLimitState,
    /// Since when the scheduler has had its task.
    pub task_sent_at: Option<Timestamp>,
    /// Attempts whose worker went silent.
    pub stops_in_a_row: u32,
}

impl Recorded {
    /// Attempts do not say whether they are of code or of a task.
    pub fn is_of(&self, kind: StepKind) -> bool {
        self.kind() == kind || (kind == StepKind::Task && matches!(self, Self::Unfinished(_)))
    }

    pub fn kind(&self) -> StepKind {
        match self {
            Self::Finished { kind, .. } | Self::Command { kind, .. } => *kind,
            Self::Unfinished(progress) if progress.task_sent_at.is_some() => StepKind::Task,
            Self::Unfinished(_) => StepKind::Run,
        }
    }
}

impl Progress {
    pub fn count_failure(&mut self, error: &Failure) {
        match error.code {
            // As a crash, it uses up no retry.
            Code::WorkerStopped if error.name == "WorkerStopped" => self.stops_in_a_row += 1,
            _ => {
                self.failures += 1;
                self.stops_in_a_row = 0;
            }
        }
    }

    pub fn replay(&mut self, at: Timestamp, fact: &StepFact) {
        if matches!(fact, StepFact::TurnAsked { .. }) {
            self.rate_limit.request();
        } else {
            self.rate_limit = RateLimitState::default();
        }
        match *fact {
            // The backoff before the attempt is over.
            StepFact::TurnAsked { .. } => self.retry_at = None,
            StepFact::TryStarted { attempt } => {
                self.attempt = attempt;
                self.retry_at = None;
                self.interrupted = Some(at);
            }
            StepFact::Asked { ref ask, .. } if let Ask::Task(task) = &**ask => {
                self.attempt = task.attempt;
                self.retry_at = None;
                self.interrupted = None;
                self.task_sent_at = Some(at);
            }
            StepFact::TryFailed { attempt, retry_at, ref error, .. } => {
                self.attempt = attempt;
                self.retry_at = Some(retry_at);
                self.interrupted = None;
                self.task_sent_at = None;
                self.count_failure(error);
            }
            _ => {}
        }
    }
}
