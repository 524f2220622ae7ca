//! The changes of one step or one undo, over all its attempts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{EffectStatus, EffectsReport, SideEffect};
use crate::task::OpenTask;
use crate::{Answer, Code, Digest, Finish, Inheritance, Keeps, RunId, StepFact, StepKind};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepEffects {
    in_flight: Vec<SideEffect>,
    /// One entry for each idempotency key that was sent, even if its request was refused.
    keyed: BTreeMap<Digest, SideEffect>,
    /// One of the changes with no key that took effect. Knowing of more would change no decision.
    applied: Option<SideEffect>,
    /// The changes with no key whose effect is unknown.
    unknown: Vec<SideEffect>,
    child: Option<SideEffect>,
    has_sent_unkeyed: bool,
    end: Option<End>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum End {
    #[serde(rename = "Completed")]
    Completed,
    /// The step failed, or its run ended first.
    #[serde(rename = "WithoutResult")]
    WithoutResult,
    #[serde(rename = "Undone")]
    Undone,
}

impl Finish {
    /// A child's unknown effects are reported one by one, so the error that it hands up does not count.
    pub(super) fn has_unknown_outcome(&self) -> bool {
        self.kind != StepKind::Call && self.outcome.as_ref().is_err_and(|error| error.code == Code::OutcomeUnknown)
    }
}

/// What the record is asked.
impl StepEffects {
    pub(super) const NONE: Self = Self {
        in_flight: Vec::new(),
        keyed: BTreeMap::new(),
        applied: None,
        unknown: Vec::new(),
        child: None,
        has_sent_unkeyed: false,
        end: None,
    };

    /// Every entry, with those that no repeat may ignore first.
    pub fn entries(&self) -> impl Iterator<Item = &SideEffect> {
        let unkeyed = self.unknown.iter().chain(&self.applied);
        unkeyed.chain(&self.in_flight).chain(self.keyed.values()).chain(&self.child)
    }

    /// The changes that have taken effect or may have, unless the step was undone.
    pub fn changes(&self) -> impl Iterator<Item = &SideEffect> {
        self.entries().filter(|effect| effect.status != EffectStatus::None && !self.is_undone())
    }

    /// A change that running the step again would repeat.
    pub fn unrepeatable(&self) -> Option<&SideEffect> {
        self.changes().find(|effect| !effect.is_repeatable())
    }

    /// The changes that somebody has to look into. A keyed one counts once no attempt is left to repeat it.
    pub fn unknown(&self) -> impl Iterator<Item = &SideEffect> {
        self.changes().filter(|effect| {
            effect.status == EffectStatus::Unknown && !effect.idempotent && (effect.key.is_none() || self.end.is_some())
        })
    }

    /// Whether the step has sent a request with this key before. No key counts as one key.
    pub fn has_sent(&self, key: Option<Digest>) -> bool {
        match key {
            Some(key) => self.keyed.contains_key(&key) || self.in_flight.iter().any(|effect| effect.key == Some(key)),
            None => self.has_sent_unkeyed,
        }
    }

    pub fn with_key(&self, key: Digest) -> Option<&SideEffect> {
        self.keyed.get(&key)
    }

    pub fn child(&self) -> Option<&Inheritance> {
        self.child.as_ref()?.child.as_deref()
    }

    /// The entry of a child that has ended without making a change.
    pub fn unchanged_child(&self) -> Option<&SideEffect> {
        self.child.as_ref().filter(|child| child.status == EffectStatus::None)
    }

    pub fn is_completed(&self) -> bool {
        self.end == Some(End::Completed)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.end.is_some()
    }

    pub fn is_undone(&self) -> bool {
        self.end == Some(End::Undone)
    }
}

/// How facts change it.
impl StepEffects {
    pub(super) fn add(&mut self, effect: SideEffect) {
        if effect.idempotent && effect.status == EffectStatus::InFlight {
            // Newer code may declare a step idempotent, and then what it sent in an earlier run needs no looking into.
            self.unknown.clear();
            self.applied.iter_mut().for_each(|applied| applied.idempotent = true);
        }
        self.has_sent_unkeyed |= effect.key.is_none();
        match (effect.status, effect.key) {
            _ if effect.child.is_some() => self.child = Some(effect),
            (EffectStatus::InFlight, _) => self.in_flight.push(effect),
            (status, Some(key)) => {
                // An answer to a repeat settles the key if it is a success, and says nothing of the original otherwise.
                let earlier = self.keyed.get(&key).map(|earlier| earlier.status);
                if status == EffectStatus::Applied || earlier.is_none_or(|earlier| earlier == EffectStatus::None) {
                    self.keyed.insert(key, effect);
                }
            }
            (EffectStatus::None, None) => {}
            (EffectStatus::Unknown, None) if !effect.idempotent => self.unknown.push(effect),
            (_, None) => {
                if self.applied.as_ref().is_none_or(|applied| applied.idempotent) {
                    self.applied = Some(effect);
                }
            }
        }
    }

    fn settle_all(&mut self, status: EffectStatus, is_chosen: impl Fn(&SideEffect) -> bool) {
        let chosen: Vec<SideEffect> = self.in_flight.extract_if(.., |effect| is_chosen(effect)).collect();
        for effect in chosen {
            self.add(SideEffect { status, ..effect });
        }
    }

    pub(super) fn is_in_flight(&self, number: u32) -> bool {
        self.in_flight.iter().any(|effect| effect.number == number)
    }

    pub(super) fn request_ended(&mut self, number: u32, status: EffectStatus, http_status: Option<u16>) {
        if let Some(index) = self.in_flight.iter().position(|effect| effect.number == number) {
            let effect = self.in_flight.remove(index);
            self.add(SideEffect { status, http_status, ..effect });
        }
    }

    /// Earlier releases did not number requests. They recorded each refusal, and all others worked if their attempt ended.
    pub(super) fn settle_unnumbered(&mut self, fact: &StepFact) {
        let StepFact::EffectRefused { key } = fact else {
            return self.settle_all(EffectStatus::Applied, |effect| effect.kind.is_none());
        };
        if let Some(index) = self.in_flight.iter().position(|effect| effect.key == *key) {
            let effect = self.in_flight.remove(index);
            self.add(SideEffect { status: EffectStatus::None, ..effect });
        }
    }

    /// A task can change something only while a worker has it.
    pub(super) fn task_changed(&mut self, task: &OpenTask) {
        self.in_flight.clear();
        if task.lease.is_some() {
            self.add(SideEffect { idempotent: task.idempotent, ..SideEffect::of(StepKind::Task) });
        }
    }

    /// The child that answers this call reports again whatever is still unknown.
    pub(super) fn child_asked(&mut self) {
        self.unknown.clear();
        self.keyed.clear();
    }

    /// Earlier releases made no reports, so a child without one counts as having changed something.
    pub(super) fn child_changed(&mut self, run: RunId, own: bool, report: Option<&EffectsReport>) {
        for effect in report.iter().flat_map(|report| &report.unknown) {
            self.add(SideEffect { kind: Some(StepKind::Call), ..effect.clone() });
        }
        if own {
            let changed_before = self.child.as_ref().is_some_and(|child| child.status == EffectStatus::Applied);
            let changed = changed_before || report.is_none_or(|report| report.changed);
            self.child = Some(SideEffect {
                status: if changed { EffectStatus::Applied } else { EffectStatus::InFlight },
                child: Some(Box::new(Inheritance { from: run, keeps: Keeps::Changes, resend: false })),
                ..SideEffect::of(StepKind::Call)
            });
        }
    }

    pub(super) fn answered(&mut self, answer: &Answer) {
        let status = match answer {
            Answer::Outcome(Ok(_)) => EffectStatus::Applied,
            Answer::Outcome(Err(_)) | Answer::Threw(..) | Answer::Again(_) => EffectStatus::None,
            Answer::Lost { .. } => EffectStatus::Unknown,
            Answer::Turn(_) | Answer::Event(..) | Answer::Decided(_) => return,
        };
        self.settle_all(status, |effect| effect.kind.is_some());
        if let Answer::Outcome(outcome) = answer {
            // The child has ended without reporting a change. It stays on record, since a person may yet reset it.
            if let Some(child) = self.child.as_mut().filter(|child| child.status == EffectStatus::InFlight) {
                child.status = EffectStatus::None;
            }
            if outcome.is_ok() {
                self.end = Some(End::Completed);
            }
        }
    }

    pub(super) fn finished(&mut self, finish: &Finish) {
        if !finish.has_unknown_outcome() {
            self.settle_all(EffectStatus::Applied, |effect| effect.kind.is_none());
        }
        self.settle_all(EffectStatus::Unknown, |_| true);
        self.end = Some(if finish.outcome.is_ok() { End::Completed } else { End::WithoutResult });

        // The step was stopped in the middle of its changes, or lost its key. Either way nothing may repeat it.
        if finish.has_unknown_outcome() && self.unknown.is_empty() {
            let unnamed =
                SideEffect { kind: Some(finish.kind).filter(|kind| *kind == StepKind::Task), ..SideEffect::default() };
            let example = self.unknown().chain(self.changes()).next().cloned().unwrap_or(unnamed);
            if let Some(key) = example.key {
                self.keyed.remove(&key);
            }
            self.unknown.push(SideEffect { key: None, idempotent: false, status: EffectStatus::Unknown, ..example });
        }
    }

    pub(super) fn mark_undone(&mut self) {
        self.end = Some(End::Undone);
    }

    pub(super) fn lose_requests(&mut self) {
        self.settle_all(EffectStatus::Unknown, |effect| effect.kind.is_none());
    }

    pub(super) fn run_ended(&mut self) {
        self.settle_all(EffectStatus::Unknown, |_| true);
        self.end.get_or_insert(End::WithoutResult);
    }

    /// Drops what the scheduler never asks about. Returns whether anything is left.
    pub(super) fn summarize(&mut self, is_undo: bool) -> bool {
        self.child = None;
        // Any change of an undo that has not worked leaves its step in doubt.
        if self.end.is_some() && !is_undo {
            self.keyed.retain(|_, effect| effect.status == EffectStatus::Unknown && !effect.idempotent);
            let is_completed = self.is_completed();
            self.applied.take_if(|effect| is_completed || effect.idempotent);
        }
        self.changes().next().is_some()
    }

    /// Makes room in a summary. A key that is forgotten here can only make a later repeat look unknown.
    pub(super) fn forget_answered_keys(&mut self) {
        self.keyed.retain(|_, effect| effect.status == EffectStatus::Unknown);
    }
}
