//! Reading a history into what each step needs in order to carry on.

use foldhash::HashMap;
use stepwell_model::{Acceptance, Fact, FactKind, Outcome, StepFact, StepId, StepKind, Timestamp};

use crate::effects::Effects;
use crate::logs::LogBudget;

pub(crate) struct Replay {
    pub acceptance: Box<Acceptance>,
    pub first_started_at: Timestamp,
    pub recorded: HashMap<StepId, Recorded>,
    pub logs: LogBudget,
    pub requests: usize,
}

pub(crate) enum Recorded {
    Finished { kind: StepKind, place: usize, at: Timestamp, outcome: Outcome },
    Sleeping { started_at: Timestamp, until: Timestamp },
    Unfinished(Box<Progress>),
}

/// How far the tries of a step have come.
#[derive(Default)]
pub(crate) struct Progress {
    pub attempt: u32,
    /// A try that a crash cut short is not among them, so it uses up no retry.
    pub failures: u32,
    pub retry_at: Option<Timestamp>,
    /// When the last try began, if it never ended.
    pub interrupted: Option<Timestamp>,
    pub effects: Effects,
}

impl Recorded {
    pub fn kind(&self) -> StepKind {
        match self {
            Self::Finished { kind, .. } => *kind,
            Self::Sleeping { .. } => StepKind::Sleep,
            Self::Unfinished(_) => StepKind::Run,
        }
    }
}

pub(crate) fn read(history: Vec<Fact>) -> Replay {
    let (mut acceptance, mut first_started_at) = (None, None);
    let (mut recorded, mut logs, mut requests) = (HashMap::default(), LogBudget::default(), 0);
    for (place, Fact { at, kind }) in history.into_iter().enumerate() {
        match kind {
            FactKind::Accepted(accepted) => acceptance = Some(accepted),
            FactKind::Claimed(_) => first_started_at = first_started_at.or(Some(at)),
            FactKind::Log(line) => logs.replay(&line),
            FactKind::Request(_) => requests += 1,
            FactKind::Step(step, StepFact::Finished { kind, outcome, .. }) => {
                recorded.insert(step, Recorded::Finished { kind, place, at, outcome });
            }
            FactKind::Step(step, StepFact::SleepStarted { until }) => {
                recorded.insert(step, Recorded::Sleeping { started_at: at, until });
            }
            FactKind::Step(step, fact) => {
                let entry = recorded.entry(step).or_insert_with(|| Recorded::Unfinished(Box::default()));
                if let Recorded::Unfinished(progress) = entry {
                    progress.replay(at, &fact);
                }
            }
            _ => {}
        }
    }
    Replay {
        acceptance: acceptance.expect("a history begins with its acceptance"),
        first_started_at: first_started_at.expect("a claim is in the history that it is given"),
        recorded,
        logs,
        requests,
    }
}

impl Progress {
    fn replay(&mut self, at: Timestamp, fact: &StepFact) {
        match *fact {
            StepFact::TryStarted { attempt } => {
                (self.attempt, self.retry_at, self.interrupted) = (attempt, None, Some(at));
                self.effects.next_try();
            }
            StepFact::EffectBegun { key } => self.effects.begin(key),
            StepFact::EffectRefused { key } => self.effects.refused(key),
            StepFact::TryFailed { attempt, retry_at, .. } => {
                (self.attempt, self.retry_at, self.interrupted) = (attempt, Some(retry_at), None);
                self.failures += 1;
            }
            StepFact::SleepStarted { .. } | StepFact::Finished { .. } => {}
        }
    }
}
