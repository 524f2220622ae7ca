//! Decides where the signals of a run go when it has ended: to the next run of its chain, to a reset, to the run that a
//! trigger with `start` starts, or to the dead letters.
//!
//! The executor that copies signals and the ingress that makes dead letters both sort them here, from the same
//! history, so that each signal goes exactly one way.

use stepwell_ambient::{HashMap, HashSet};
use stepwell_model::{
    Acceptance, Code, Effects, Ending, HistoryEvent, HistoryEventKind, InboxMessage, InheritanceScope, Name, PassedOn,
    Signal, SignalStart, StepEvent, StepKind, StepResult, Timestamp, Value, WhichSignals,
};

use crate::inherit::inherited;

/// What becomes of a signal if its run ends and no run of the chain follows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SignalOutcome {
    Read,
    /// The signal goes to the next run. The first signal with `can_be_input` becomes that run's input.
    NextRun {
        can_be_input: bool,
    },
    /// The signal becomes a dead letter, since it is not from a trigger with `start`.
    Unread,
    /// The signal becomes a dead letter, since it was passed on before and the run that received it read no signal of
    /// that name. Otherwise a workflow that never reads a signal would be started for ever.
    NeverRead,
    /// The signal becomes a dead letter, since a run with it as its input would repeat the side effects of an earlier
    /// run.
    UsedAsInput,
}

pub struct SortedSignal<'a> {
    pub at: Timestamp,
    pub signal: &'a Signal,
    pub outcome: SignalOutcome,
}

/// Returns the first of `histories` with all that it inherits. Each history belongs to a run that ended before it had
/// copied everything from the next history in the list, except the last history, which is complete.
pub fn with_inheritance(histories: Vec<Vec<HistoryEvent>>, now: Timestamp) -> Vec<HistoryEvent> {
    let whole = histories.into_iter().rev().reduce(|before, mut later| {
        let lacking = inherited(&later, &before, now);
        // The inherited events go before the run's end, so that its last event still says how it ended.
        let end = later.pop();
        later.into_iter().chain(lacking).chain(end).collect()
    });
    whole.unwrap_or_default()
}

/// Returns all signals of a run that has ended, in the order of its inbox. The history must have all that the run
/// inherits.
pub fn sort_signals(history: &[HistoryEvent]) -> Vec<SortedSignal<'_>> {
    let mut signals = read_or_unread(history);
    let mut never_read = HashSet::default();
    if !was_stopped_from_outside(history) {
        for SortedSignal { signal, outcome, .. } in &signals {
            if *outcome == SignalOutcome::Unread
                && signal.start.as_ref().is_some_and(|start| start.passed_on == PassedOn::First)
            {
                never_read.insert(signal.name.clone());
            }
        }
    }
    // The input of a run that had no side effect can safely be the input of another run.
    let harmless_input = acceptance(history)
        .filter(|accepted| {
            let is_first_run = accepted.parameters.as_ref().is_none_or(|parameters| parameters.previous_run.is_none());
            is_first_run && !may_have_had_effects(history)
        })
        .map(|accepted| &accepted.source.input);
    for SortedSignal { signal, outcome, .. } in &mut signals {
        let (SignalOutcome::Unread, Some(start)) = (*outcome, &signal.start) else { continue };
        *outcome = if start.passed_on != PassedOn::Never && never_read.contains(&signal.name) {
            SignalOutcome::NeverRead
        } else {
            SignalOutcome::NextRun { can_be_input: !start.was_input || harmless_input == Some(&signal.body) }
        };
    }
    if !signals.iter().any(|sorted| sorted.outcome == SignalOutcome::NextRun { can_be_input: true }) {
        for sorted in signals.iter_mut().filter(|sorted| matches!(sorted.outcome, SignalOutcome::NextRun { .. })) {
            sorted.outcome = SignalOutcome::UsedAsInput;
        }
    }
    signals
}

/// Returns the start options and the input of the next run, if a signal can start that run.
pub fn next_input(signals: &[SortedSignal]) -> Option<(Box<SignalStart>, Value)> {
    let first = signals.iter().find(|sorted| sorted.outcome == SignalOutcome::NextRun { can_be_input: true })?.signal;
    Some((first.start.clone()?, first.body.clone()))
}

/// Returns the signals that the run with `history` copies from `earlier`.
pub(crate) fn inherited_signals(
    history: &[HistoryEvent],
    earlier: &[HistoryEvent],
    scope: &InheritanceScope,
) -> Vec<HistoryEvent> {
    let own = acceptance(history);
    let which = own
        .and_then(|own| own.parameters.as_ref())
        .map(|parameters| parameters.inherited_signals.which)
        .unwrap_or_default();
    let earlier_has = |predicate: fn(&HistoryEventKind) -> bool| earlier.iter().any(|event| predicate(&event.kind));
    let were_left_unread = earlier_has(|kind| *kind == HistoryEventKind::SignalsLeftUnread);
    // A terminated run is followed only by a reset that replaces it.
    let followed_the_chain = earlier_has(|kind| matches!(kind, HistoryEventKind::SuccessorStarted(_)))
        && !earlier_has(|kind| matches!(kind, HistoryEventKind::Ended(Ending::Terminated(_))));

    let mut events = Vec::new();
    for SortedSignal { at, signal, outcome } in sort_signals(earlier) {
        let is_for_next_run = matches!(outcome, SignalOutcome::NextRun { .. });
        let is_copied = if which == WhichSignals::FromTriggers {
            is_for_next_run
        } else if !scope.has_results() {
            outcome != SignalOutcome::Read && which != WhichSignals::Read
        } else if outcome == SignalOutcome::Read {
            // The results that a reset inherits consume their signals again.
            true
        } else if which == WhichSignals::Read {
            false
        } else if were_left_unread {
            !is_for_next_run
        } else {
            !followed_the_chain
        };
        if !is_copied {
            continue;
        }
        let mut signal = signal.clone();
        if outcome == SignalOutcome::Read {
            // The signal has been handled once. The reset may handle it again, but no later run may do so unless a
            // person asks for that.
            signal.start = None;
        }
        if which == WhichSignals::FromTriggers
            && let Some(start) = &mut signal.start
        {
            start.passed_on = if events.is_empty() { PassedOn::First } else { PassedOn::Later };
            if own.is_some_and(|own| own.source.input == signal.body) {
                start.was_input = true;
            }
        }
        events
            .push(HistoryEvent { at, kind: HistoryEventKind::MessageReceived(Box::new(InboxMessage::Signal(signal))) });
    }
    events
}

fn acceptance(history: &[HistoryEvent]) -> Option<&Acceptance> {
    if let HistoryEventKind::Accepted(acceptance) = &history.first()?.kind { Some(acceptance) } else { None }
}

/// Returns each signal as read or unread, with the inherited signals first. Signals of one name are read in order, so a
/// count says which of them were read.
fn read_or_unread(history: &[HistoryEvent]) -> Vec<SortedSignal<'_>> {
    let mut signals = Vec::new();
    let mut own = Vec::new();
    let mut reads = HashMap::<&Name, usize>::default();
    for HistoryEvent { at, kind } in history {
        match kind.original() {
            HistoryEventKind::MessageReceived(message) if let InboxMessage::Signal(signal) = &**message => {
                let list = if matches!(kind, HistoryEventKind::Inherited(_)) { &mut signals } else { &mut own };
                list.push(SortedSignal { at: *at, signal, outcome: SignalOutcome::Unread });
            }
            HistoryEventKind::Step {
                step,
                event: StepEvent::Finished(StepResult { kind: StepKind::WaitForSignal, outcome: Ok(Some(_)), .. }),
            } => *reads.entry(&step.name).or_default() += 1,
            _ => {}
        }
    }
    signals.append(&mut own);
    for sorted in &mut signals {
        if let Some(remaining @ 1..) = reads.get_mut(&sorted.signal.name) {
            *remaining -= 1;
            sorted.outcome = SignalOutcome::Read;
        }
    }
    signals
}

/// Returns whether the run was cancelled or terminated. Such an end says nothing about whether the workflow reads its
/// signals.
fn was_stopped_from_outside(history: &[HistoryEvent]) -> bool {
    let was_claimed = history.iter().any(|event| matches!(event.kind, HistoryEventKind::Claimed(_)));
    history.iter().any(|event| match &event.kind {
        HistoryEventKind::MessageReceived(message) => matches!(**message, InboxMessage::Cancel(_)),
        HistoryEventKind::Ended(Ending::Cancelled(_)) => !was_claimed,
        HistoryEventKind::Ended(Ending::Terminated(failure)) => failure.code == Code::Terminated,
        _ => false,
    })
}

fn may_have_had_effects(history: &[HistoryEvent]) -> bool {
    let effects = Effects::of_history(history);
    let lost_progress = |event: &HistoryEvent| match &event.kind {
        HistoryEventKind::Ended(Ending::Failed(failure)) => failure.code == Code::ProgressUnknown,
        _ => false,
    };
    effects.steps().any(|(_, step)| step.side_effects().next().is_some())
        || effects.needs_release().is_some()
        || history.iter().any(lost_progress)
}
