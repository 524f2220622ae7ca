//! Reading a history into what each part needs in order to carry on.

use stepwell_model::{Arrival, Fact, FactKind, Finish, Outcome, StepFact, StepId, StepKind, Timestamp};

use crate::RunContext;
use crate::cancel::Cancel;
use crate::effects::Effects;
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
    pub effects: Effects,
    /// For the next try.
    pub turn: Turn,
    pub turns_asked: u32,
}

impl Recorded {
    pub fn kind(&self) -> StepKind {
        match self {
            Self::Finished { kind, .. } | Self::Asked { kind, .. } => *kind,
            Self::Unfinished(_) => StepKind::Run,
        }
    }
}

impl RunContext {
    /// All that follows the acceptance.
    pub(crate) fn read_history(&mut self, facts: impl Iterator<Item = Fact>) {
        let (mut backlog, mut first_claimed, mut why) = (crate::inbox::Backlog::default(), None, None);
        for (place, Fact { at, kind }) in facts.enumerate() {
            let (kind, kept) = if let FactKind::Kept(kind) = kind { (*kind, true) } else { (kind, false) };
            backlog.note(at, &kind, kept);
            match kind {
                // A reset sees the clock that its kept steps saw.
                FactKind::Claimed(_) if kept || first_claimed.is_none() => first_claimed = Some(at),
                FactKind::Log(line) => self.logs.replay(&line),
                FactKind::Request(_) => self.requests.records += 1,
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
                FactKind::Pinned(pins) => self.pins = pins,
                FactKind::Undoable => self.undos.announced = true,
                FactKind::Unwinding { ending, calls } => self.undos.unwinding = Some((ending, calls)),
                FactKind::Computed(cpu) => self.used.cpu += cpu,
                FactKind::Step(step, fact) => {
                    let is_first_try = matches!(
                        fact,
                        StepFact::TryStarted { .. }
                            | StepFact::TryFailed { .. }
                            | StepFact::Finished(Finish { kind: StepKind::Run, .. })
                    ) && !matches!(self.recorded.get(&step), Some(Recorded::Unfinished(progress)) if progress.attempt > 0);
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
            StepFact::Asked { ask, .. } => {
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
                self.effects.next_try();
            }
            StepFact::EffectBegun { key } => self.effects.begin(key),
            StepFact::EffectRefused { key } => self.effects.refused(key),
            StepFact::TryFailed { attempt, retry_at, .. } => {
                (self.attempt, self.retry_at, self.interrupted) = (attempt, Some(retry_at), None);
                self.failures += 1;
            }
            _ => {}
        }
    }
}
