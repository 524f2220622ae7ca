//! The side effects of one step or one undo, over all its attempts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{EffectStatus, EffectsReport, SideEffect};
use crate::{Answer, Code, Digest, Inheritance, InheritanceScope, OpenTask, RunId, StepEvent, StepKind, StepResult};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepEffects {
    in_flight: Vec<SideEffect>,
    /// One entry for each idempotency key that was sent, even if its request was refused.
    keyed: BTreeMap<Digest, SideEffect>,
    /// One of the applied side effects that had no key. Recording more of them would change no decision.
    applied: Option<SideEffect>,
    /// The side effects that had no key and whose outcome is unknown.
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

impl StepResult {
    /// Returns whether the step failed because its outcome is unknown. A child run reports its unknown side effects
    /// individually, so an error that comes from a child does not count.
    pub(super) fn has_unknown_outcome(&self) -> bool {
        self.kind != StepKind::Call && self.outcome.as_ref().is_err_and(|error| error.code == Code::OutcomeUnknown)
    }
}

/// These methods read the record.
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

    /// Returns every entry, starting with the entries that most strictly forbid a repeat.
    pub fn entries(&self) -> impl Iterator<Item = &SideEffect> {
        let unkeyed = self.unknown.iter().chain(&self.applied);
        unkeyed.chain(&self.in_flight).chain(self.keyed.values()).chain(&self.child)
    }

    /// Returns the side effects that were applied or may have been. A step that was undone has none.
    pub fn side_effects(&self) -> impl Iterator<Item = &SideEffect> {
        self.entries().filter(|effect| effect.status != EffectStatus::None && !self.is_undone())
    }

    /// Returns a side effect that running the step again would duplicate.
    pub fn unrepeatable(&self) -> Option<&SideEffect> {
        self.side_effects().find(|effect| !effect.is_repeatable())
    }

    /// Returns the side effects that a user has to investigate. A side effect with a key counts only once no attempt is
    /// left to repeat it.
    pub fn unknown(&self) -> impl Iterator<Item = &SideEffect> {
        self.side_effects().filter(|effect| {
            effect.status == EffectStatus::Unknown && !effect.idempotent && (effect.key.is_none() || self.end.is_some())
        })
    }

    /// Returns whether the step has sent a request with this key before. `None` stands for any request without a key.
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

    /// Returns the entry of a child run that has ended without any side effect.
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

/// These methods apply history events to the record.
impl StepEffects {
    pub(super) fn add(&mut self, effect: SideEffect) {
        if effect.idempotent && effect.status == EffectStatus::InFlight {
            // Newer code may declare a step idempotent. What the step sent in an earlier run then needs no
            // investigation.
            self.unknown.clear();
            if let Some(applied) = &mut self.applied {
                applied.idempotent = true;
            }
        }
        if effect.key.is_none() {
            self.has_sent_unkeyed = true;
        }
        match (effect.status, effect.key) {
            _ if effect.child.is_some() => self.child = Some(effect),
            (EffectStatus::InFlight, _) => self.in_flight.push(effect),
            (status, Some(key)) => {
                // A successful response to a repeat settles the key. Any other response says nothing about the original
                // request.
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

    /// Settles the requests of earlier releases, which did not number requests. Those releases recorded each refusal,
    /// and every other request counts as applied once its attempt has ended.
    pub(super) fn settle_unnumbered(&mut self, event: &StepEvent) {
        let StepEvent::EffectRefused { key } = event else {
            return self.settle_all(EffectStatus::Applied, |effect| effect.kind.is_none());
        };
        if let Some(index) = self.in_flight.iter().position(|effect| effect.key == *key) {
            let effect = self.in_flight.remove(index);
            self.add(SideEffect { status: EffectStatus::None, ..effect });
        }
    }

    /// Records a change in a task's lease. A task can have a side effect only while a worker holds it.
    pub(super) fn task_changed(&mut self, task: &OpenTask) {
        self.in_flight.clear();
        if task.lease.is_some() {
            self.add(SideEffect { idempotent: task.idempotent, ..SideEffect::of(StepKind::Task) });
        }
    }

    /// Records that the step has called a child run. The child will report again any side effect that is still unknown.
    pub(super) fn child_called(&mut self) {
        self.unknown.clear();
        self.keyed.clear();
    }

    /// Records a child run's report. Earlier releases made no reports, so a child without a report counts as having had
    /// a side effect.
    pub(super) fn child_changed(&mut self, run: RunId, own: bool, report: Option<&EffectsReport>) {
        for effect in report.iter().flat_map(|report| &report.unknown) {
            self.add(SideEffect { kind: Some(StepKind::Call), ..effect.clone() });
        }
        if own {
            let changed_before = self.child.as_ref().is_some_and(|child| child.status == EffectStatus::Applied);
            let changed = changed_before || report.is_none_or(|report| report.has_effects);
            self.child = Some(SideEffect {
                status: if changed { EffectStatus::Applied } else { EffectStatus::InFlight },
                child: Some(Box::new(Inheritance {
                    from: run,
                    scope: InheritanceScope::UpToLastEffect,
                    resend: false,
                })),
                ..SideEffect::of(StepKind::Call)
            });
        }
    }

    pub(super) fn answered(&mut self, answer: &Answer) {
        let status = match answer {
            Answer::Outcome(Ok(_)) => EffectStatus::Applied,
            Answer::Outcome(Err(_)) | Answer::TaskFailed { .. } | Answer::Rejected(_) => EffectStatus::None,
            Answer::TaskLost { .. } => EffectStatus::Unknown,
            Answer::RateSlot(_) | Answer::Event { .. } | Answer::Decided(_) => return,
        };
        self.settle_all(status, |effect| effect.kind.is_some());
        if let Answer::Outcome(outcome) = answer {
            // The child has ended without reporting a side effect. Its entry stays, because a user may still reset the
            // child.
            if let Some(child) = self.child.as_mut().filter(|child| child.status == EffectStatus::InFlight) {
                child.status = EffectStatus::None;
            }
            if outcome.is_ok() {
                self.end = Some(End::Completed);
            }
        }
    }

    pub(super) fn finished(&mut self, result: &StepResult) {
        if !result.has_unknown_outcome() {
            self.settle_all(EffectStatus::Applied, |effect| effect.kind.is_none());
        }
        self.settle_all(EffectStatus::Unknown, |_| true);
        self.end = Some(if result.outcome.is_ok() { End::Completed } else { End::WithoutResult });

        // The step was stopped in the middle of its side effects, or lost its key. In either case it must not be
        // repeated.
        if result.has_unknown_outcome() && self.unknown.is_empty() {
            let kind = if result.kind == StepKind::Task { Some(StepKind::Task) } else { None };
            let unnamed = SideEffect { kind, ..SideEffect::default() };
            let example = self.unknown().chain(self.side_effects()).next().cloned().unwrap_or(unnamed);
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

    /// Drops the entries that the scheduler never needs. Returns whether any side effect is left.
    pub(super) fn summarize(&mut self, is_undo: bool) -> bool {
        self.child = None;
        // An undo keeps its entries, because any side effect of an undo that has not succeeded leaves its step in
        // doubt.
        if self.end.is_some() && !is_undo {
            self.keyed.retain(|_, effect| effect.status == EffectStatus::Unknown && !effect.idempotent);
            let is_completed = self.is_completed();
            self.applied.take_if(|effect| is_completed || effect.idempotent);
        }
        self.side_effects().next().is_some()
    }

    /// Makes room in a summary. Forgetting a key is safe, because it can only make a later repeat look unknown.
    pub(super) fn forget_answered_keys(&mut self) {
        self.keyed.retain(|_, effect| effect.status == EffectStatus::Unknown);
    }
}
