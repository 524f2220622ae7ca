//! Reading a history into what each part needs in order to carry on.

use stepwell_model::{
    Arrival, Ask, Code, Fact, FactKind, Failure, Finish, Outcome, StepFact, StepId, StepKind, Timestamp,
};

use crate::RunContext;
use crate::cancel::Cancel;
use crate::turns::Turn;

pub(crate) enum Recorded {
    Finished { kind: StepKind, place: usize, at: Timestamp, attempts: u32, outcome: Outcome },
    Asked { kind: StepKind, started_at: Timestamp, until: Option<Timestamp>, times: u32 },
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
    /// For the next try.
    pub turn: Turn,
    pub turns_asked: u32,
    /// Since when the scheduler has had its task.
    pub out_since: Option<Timestamp>,
    /// Tries whose worker went silent.
    pub stops_in_a_row: u32,
}

impl Recorded {
    /// Tries do not say whether they are of code or of a task.
    pub fn is_of(&self, kind: StepKind) -> bool {
        self.kind() == kind || (kind == StepKind::Task && matches!(self, Self::Unfinished(_)))
    }

    pub fn kind(&self) -> StepKind {
        match self {
            Self::Finished { kind, .. } | Self::Asked { kind, .. } => *kind,
            Self::Unfinished(progress) if progress.out_since.is_some() => StepKind::Task,
            Self::Unfinished(_) => StepKind::Run,
        }
    }
}

impl RunContext {
    /// All that follows the acceptance.
    pub(crate) fn read_history(&mut self, facts: impl Iterator<Item = Fact>) {
        let (mut backlog, mut first_claimed, mut why) = (crate::inbox::Backlog::default(), None, None);
        for (place, Fact { at, kind }) in facts.enumerate() {
            self.effects.apply(&kind);
            let (kind, kept) = if let FactKind::Kept(kind) = kind { (*kind, true) } else { (kind, false) };
            backlog.note(at, &kind, kept);
            match kind {
                // The run takes over from another child of its parent.
                FactKind::Accepted(earlier) => {
                    self.acceptance.source.seed = earlier.source.seed;
                    if earlier.has_continued() {
                        self.acceptance.source.input = earlier.source.input;
                    }
                }
                FactKind::Step(step, StepFact::Asked { .. }) if kept => drop(self.wait_starts.insert(step, at)),
                FactKind::Step(_, StepFact::EffectBegun(effect)) => self.requests.replay(effect.number),
                FactKind::Step(_, StepFact::EffectRefused { .. }) => {}
                // A reset sees the clock that its kept steps saw.
                FactKind::Claimed(holder) if kept || first_claimed.is_none() => {
                    first_claimed = Some(at);
                    self.began_on_first_release = holder.edition == 0;
                }
                FactKind::Log(line) => self.logs.replay(&line),
                FactKind::Request(record) => self.requests.replay(record.number),
                FactKind::Memo(change) => self.memo.replay(&change, first_claimed.is_some()),
                FactKind::Update(fact) => self.replay_update(place, at, *fact),
                FactKind::Arrived(arrival) => {
                    if let Arrival::Cancel(reason) = *arrival {
                        why = Some(reason);
                    }
                }
                FactKind::CancelSeen { calls } => {
                    self.cancels.extend(why.clone().map(|why| Cancel { place, calls, why }))
                }
                FactKind::Progress(step, json) => drop(self.tasks.progress.insert(step, json)),
                FactKind::Pinned(pins) => self.pins = pins,
                FactKind::Undoable => self.undos.announced = true,
                FactKind::Unwinding { ending, calls } => self.undos.unwinding = Some((ending, calls)),
                FactKind::Computed(cpu) => self.used.cpu += cpu,
                FactKind::SecretRead(name) => drop(self.secrets_read.insert(name)),
                FactKind::Step(step, fact) => {
                    let is_task = matches!(&fact, StepFact::Asked { ask, .. } if ask.kind() == StepKind::Task);
                    let is_first_try = (is_task
                        || matches!(
                            fact,
                            StepFact::TryStarted { .. }
                                | StepFact::TryFailed { .. }
                                | StepFact::Finished(Finish { kind: StepKind::Run, .. })
                        ))
                        && !matches!(self.recorded.get(&step), Some(Recorded::Unfinished(progress)) if progress.attempt > 0);
                    self.used.steps += u32::from(is_first_try && !kept && !step.undo);
                    self.read_step(place, at, step, fact);
                }
                _ => {}
            }
        }
        self.clock = first_claimed.unwrap_or(self.clock);
        self.inbox = backlog.into_inbox();
    }

    fn read_step(&mut self, place: usize, at: Timestamp, step: StepId, fact: StepFact) {
        match fact {
            StepFact::Finished(Finish { kind, attempt, outcome, .. }) => {
                self.recorded.insert(step, Recorded::Finished { kind, place, at, attempts: attempt, outcome });
            }
            StepFact::Asked { ask, .. } if ask.kind() != StepKind::Task => {
                let first = Recorded::Asked { kind: ask.kind(), started_at: at, until: ask.until(), times: 0 };
                if let Recorded::Asked { times, .. } = self.recorded.entry(step).or_insert(first) {
                    *times += 1;
                }
            }
            StepFact::Undone { keys } => self.undos.earlier.note(step, keys),
            fact => {
                let entry = self.recorded.entry(step).or_insert_with(|| Recorded::Unfinished(Box::default()));
                if let Recorded::Unfinished(progress) = entry {
                    progress.replay(at, &fact);
                }
            }
        }
    }
}

impl Progress {
    pub fn count_failure(&mut self, error: &Failure) {
        match error.code {
            // As a crash, it uses up no retry.
            Code::WorkerStopped if error.name == "WorkerStopped" => self.stops_in_a_row += 1,
            _ => (self.failures, self.stops_in_a_row) = (self.failures + 1, 0),
        }
    }

    fn replay(&mut self, at: Timestamp, fact: &StepFact) {
        (self.turn, self.turns_asked) = match fact {
            StepFact::TurnAsked { .. } => (Turn::Asked, self.turns_asked + 1),
            _ => (Turn::None, 0),
        };
        match *fact {
            // The pause before it is over.
            StepFact::TurnAsked { .. } => self.retry_at = None,
            StepFact::TryStarted { attempt } => {
                (self.attempt, self.retry_at, self.interrupted) = (attempt, None, Some(at));
            }
            StepFact::Asked { ref ask, .. } if let Ask::Task(order) = &**ask => {
                (self.attempt, self.retry_at, self.interrupted, self.out_since) = (order.attempt, None, None, Some(at));
            }
            StepFact::TryFailed { attempt, retry_at, ref error, .. } => {
                (self.attempt, self.retry_at, self.interrupted, self.out_since) = (attempt, Some(retry_at), None, None);
                self.count_failure(error);
            }
            _ => {}
        }
    }
}
