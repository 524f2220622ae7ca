//! The summary of side effects that stays on a run's record, so that the scheduler and lists need no history.
//!
//! A summary is an `Effects` of bounded size, without the side effects that a step's result accounts for.

use serde::{Deserialize, Serialize};

use super::{EffectStatus, Effects, SideEffect};
use crate::{Answer, Code, HistoryEvent, HistoryEventKind, InboxMessage, Run, StepEvent, StepId, StepKind};

/// The summary is limited because a run's record must fit in one message.
const SUMMARY_BYTES_MAX: usize = 128 * 1024;
const REPORTED_MAX: usize = 10;

/// Whether a run has started any side effect at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum HasEffects {
    /// The run started under a release that did not track side effects.
    #[default]
    #[serde(rename = "Untracked")]
    Untracked,
    #[serde(rename = "None")]
    None,
    #[serde(rename = "Some")]
    Some,
}

/// What a child run reports about its side effects to the step that awaits it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EffectsReport {
    pub has_effects: bool,
    /// The first few of the child's side effects whose outcome is unknown.
    pub unknown: Vec<SideEffect>,
}

impl HistoryEventKind {
    /// Returns the step whose side effects this history event can change, if the event is about a single step.
    fn effect_step(&self) -> Option<&StepId> {
        match self.original() {
            Self::Step { step, .. } => Some(step),
            Self::Request(record) => Some(&record.source.step),
            Self::Registered(pending) => Some(&pending.step),
            Self::MessageReceived(message) if let InboxMessage::Answer { step, .. } = &**message => Some(step),
            _ => None,
        }
    }

    fn starts_side_effect(&self) -> bool {
        match self.original() {
            Self::Step { event: StepEvent::EffectIntent(_), .. } | Self::NeedsRelease(_) => true,
            Self::Step { event: StepEvent::CommandIssued { command, .. }, .. } => command.kind().is_side_effect(),
            Self::Step { event: StepEvent::Finished(result), .. } => result.has_unknown_outcome(),
            _ => false,
        }
    }
}

impl StepKind {
    /// Returns whether a step of this kind is itself a side effect, which the scheduler or a worker carries out.
    pub fn is_side_effect(self) -> bool {
        matches!(self, Self::Call | Self::Start | Self::Emit | Self::Signal | Self::Task)
    }
}

impl Effects {
    /// Applies a history event to a summary. An empty summary is `None`.
    pub fn summarize(summary: &mut Option<Box<Self>>, event: &HistoryEventKind) {
        if summary.is_none() && !event.starts_side_effect() && !matches!(event, HistoryEventKind::Registered(_)) {
            return;
        }
        let effects = summary.get_or_insert_default();
        if effects.has_room_for(event) {
            effects.apply(event);
        }
        match event.effect_step() {
            Some(step) if !step.undo => effects.summarize_step(step),
            _ => effects.steps.retain(|step, effects| effects.summarize(step.undo)),
        }
        summary.take_if(|effects| **effects == Self::default());
    }

    fn summarize_step(&mut self, id: &StepId) {
        let Some(step) = self.steps.get_mut(id) else { return };
        if !step.summarize(false) {
            self.steps.remove(id);
        } else if step.has_ended() && self.steps.len() > 1 && self.weight() > 2 * SUMMARY_BYTES_MAX {
            self.steps.remove(id);
            self.unlisted += 1;
        }
    }

    /// Returns whether the summary has room for this history event. A side effect that does not fit is only counted in
    /// `unlisted`, until the outcome of its request is known.
    fn has_room_for(&mut self, event: &HistoryEventKind) -> bool {
        match event.original() {
            HistoryEventKind::Step { event: StepEvent::EffectIntent(effect), .. }
                if self.weight() >= SUMMARY_BYTES_MAX =>
            {
                for step in self.steps.values_mut() {
                    step.forget_answered_keys();
                }
                let has_room = self.weight() < SUMMARY_BYTES_MAX;
                if !has_room && matches!(effect.status, EffectStatus::InFlight | EffectStatus::Unknown) {
                    self.unlisted += 1;
                }
                has_room
            }
            HistoryEventKind::Request(record)
                if record.effect.is_some_and(|status| status != EffectStatus::Unknown) =>
            {
                if !self.of(&record.source.step).is_in_flight(record.number) {
                    self.unlisted = self.unlisted.saturating_sub(1);
                }
                true
            }
            _ => true,
        }
    }

    fn weight(&self) -> usize {
        let steps = self.steps.iter();
        steps.map(|(step, effects)| step.name.len() + effects.entries().map(SideEffect::weight).sum::<usize>()).sum()
    }

    pub fn unknown(&self) -> impl Iterator<Item = (&StepId, &SideEffect)> {
        self.steps.iter().flat_map(|(step, effects)| effects.unknown().map(move |effect| (step, effect)))
    }
}

fn describe(step: &StepId, effect: &SideEffect) -> String {
    format!("in {}, {}", step.describe(), effect.describe())
}

impl Run {
    pub(crate) fn apply_effects(&mut self, event: &HistoryEventKind) {
        if self.has_effects == HasEffects::None && event.starts_side_effect() {
            self.has_effects = HasEffects::Some;
        }
        Effects::summarize(&mut self.effects, event);
    }

    fn effect_steps(&self) -> impl Iterator<Item = (&StepId, &super::StepEffects)> {
        self.effects.iter().flat_map(|effects| effects.steps())
    }

    pub fn unknown_effects(&self) -> impl Iterator<Item = (&StepId, &SideEffect)> {
        self.effects.iter().flat_map(|effects| effects.unknown())
    }

    /// Returns how many unknown side effects these history events would add to the run. The side effects of a child run
    /// are counted for the child, and not here.
    pub fn new_unknown_effects(&self, events: &[HistoryEvent]) -> usize {
        let may_leave_unknown = |event: &HistoryEvent| match &event.kind {
            HistoryEventKind::Request(record) => record.effect == Some(EffectStatus::Unknown),
            HistoryEventKind::Step { event: StepEvent::Finished(result), .. } => result.outcome.is_err(),
            HistoryEventKind::MessageReceived(message) => {
                matches!(**message, InboxMessage::Answer { answer: Answer::TaskLost { .. }, .. })
            }
            HistoryEventKind::HolderLost | HistoryEventKind::Ended(_) => self.effects.is_some(),
            _ => false,
        };
        if !events.iter().any(may_leave_unknown) {
            return 0;
        }
        let count = |summary: &Option<Box<Effects>>| {
            let unknown = summary.iter().flat_map(|effects| effects.unknown());
            unknown.filter(|(_, effect)| effect.kind != Some(StepKind::Call)).count()
        };
        let mut summary = self.effects.clone();
        let mut added = 0;
        for event in events {
            let before = count(&summary);
            Effects::summarize(&mut summary, &event.kind);
            added += count(&summary).saturating_sub(before);
        }
        added
    }

    /// Returns whether the run has ended with unknown side effects that its record cannot name.
    pub fn has_unnamed_effects(&self) -> bool {
        let by_error = match self.error().map(|error| error.code) {
            Some(Code::ProgressUnknown) => true,
            Some(Code::OutcomeUnknown) => {
                self.has_effects == HasEffects::Untracked && self.unknown_effects().next().is_none()
            }
            _ => false,
        };
        by_error || (!self.is_open() && self.effects.as_ref().is_some_and(|effects| effects.unlisted > 0))
    }

    pub fn has_unknown_effects(&self) -> bool {
        self.unknown_effects().next().is_some() || self.has_unnamed_effects()
    }

    /// Describes one of the unknown side effects. Such a side effect is a reason to refuse a rerun.
    pub fn first_unknown_effect(&self) -> Option<String> {
        match self.unknown_effects().next() {
            Some((step, effect)) => Some(describe(step, effect)),
            None => self.has_unnamed_effects().then(|| "it may have made changes that are not on record".to_owned()),
        }
    }

    /// Describes a side effect of an undo that is not known to have succeeded, which is a reason to refuse a reset.
    pub fn undo_in_doubt(&self) -> Option<String> {
        let mut undos = self.effect_steps().filter(|(step, _)| step.undo);
        undos.find_map(|(step, effects)| Some(describe(step, effects.side_effects().next()?)))
    }

    /// Describes a side effect that a retry of the workflow could neither repeat safely nor skip by inheriting its
    /// result.
    pub fn effect_against_retry(&self) -> Option<String> {
        let unrepeatable =
            self.effect_steps().find_map(|(step, effects)| Some(describe(step, effects.unrepeatable()?)));
        let has_unlisted = self.effects.as_ref().is_some_and(|effects| effects.unlisted > 0);
        let unlisted = || has_unlisted.then(|| "more requests are unanswered than its record lists".to_owned());
        self.undo_in_doubt().or(unrepeatable).or_else(unlisted)
    }

    pub fn needs_release(&self) -> bool {
        self.effects.as_ref().is_some_and(|effects| effects.needs_release.is_some())
    }

    /// Returns the report for the run's parent. A run that is still open is about to be stopped, so its side effects in
    /// flight count as unknown.
    pub fn effects_report(&self) -> EffectsReport {
        let in_flight = self.effect_steps().flat_map(|(_, effects)| effects.side_effects());
        let in_flight = in_flight.filter(|effect| effect.status == EffectStatus::InFlight && !effect.is_repeatable());
        let unknown = self.unknown_effects().map(|(_, effect)| effect).chain(in_flight).take(REPORTED_MAX);
        let unknown = unknown.map(|effect| SideEffect { status: EffectStatus::Unknown, error: None, ..effect.clone() });
        EffectsReport { has_effects: self.has_effects != HasEffects::None, unknown: unknown.collect() }
    }
}

impl EffectsReport {
    pub fn merge(&mut self, other: Self) {
        self.has_effects |= other.has_effects;
        self.unknown.extend(other.unknown);
        self.unknown.truncate(REPORTED_MAX);
    }
}
