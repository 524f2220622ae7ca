//! How far a step has come, according to the history.

use stepwell_model::{Code, Failure, Outcome, StepCommand, StepEvent, StepKind, Timestamp};

use crate::steps::rate_limit::RateLimitState;

/// What the history says about one step.
pub(crate) enum Recorded {
    Finished { kind: StepKind, index: usize, at: Timestamp, attempts: u32, outcome: Outcome },
    Command { kind: StepKind, started_at: Timestamp, until: Option<Timestamp>, times: u32 },
    Unfinished(Box<Progress>),
}

/// How far the attempts of a step have come.
#[derive(Default)]
pub(crate) struct Progress {
    pub attempt: u32,
    /// The number of failed attempts. An attempt that a crash interrupted does not count, so it uses up no retry.
    pub failures: u32,
    pub retry_at: Option<Timestamp>,
    /// When the last attempt started, if it never ended.
    pub interrupted: Option<Timestamp>,
    pub rate_limit: RateLimitState,
    /// When the step's task was sent to the scheduler, if it has not been answered.
    pub task_sent_at: Option<Timestamp>,
    /// The number of attempts in a row whose worker went silent.
    pub stops_in_a_row: u32,
}

impl Recorded {
    /// Returns whether this record can belong to a step of `kind`. The events of an attempt do not say whether the step
    /// is code or a task.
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
            // Like a crash, a stopped worker uses up no retry.
            Code::WorkerStopped if error.name == "WorkerStopped" => self.stops_in_a_row += 1,
            _ => {
                self.failures += 1;
                self.stops_in_a_row = 0;
            }
        }
    }

    pub fn replay(&mut self, at: Timestamp, event: &StepEvent) {
        if matches!(event, StepEvent::RateSlotRequested { .. }) {
            self.rate_limit.request();
        } else {
            self.rate_limit = RateLimitState::default();
        }
        match *event {
            // The backoff before the attempt is over.
            StepEvent::RateSlotRequested { .. } => self.retry_at = None,
            StepEvent::AttemptStarted { attempt } => {
                self.attempt = attempt;
                self.retry_at = None;
                self.interrupted = Some(at);
            }
            StepEvent::CommandIssued { ref command, .. } if let StepCommand::Task(task) = &**command => {
                self.attempt = task.attempt;
                self.retry_at = None;
                self.interrupted = None;
                self.task_sent_at = Some(at);
            }
            StepEvent::AttemptFailed { attempt, retry_at, ref error, .. } => {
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
