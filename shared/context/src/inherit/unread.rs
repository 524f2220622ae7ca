//! Where the signals of a run go when it has ended: to the next run of its chain, to a reset, to the run that a trigger
//! with `start` begins, or to the dead letters.
//!
//! The executor that copies signals and the ingress that makes dead letters both sort them here, from the same
//! history, so that each signal goes exactly one way.

use stepwell_ambient::{HashMap, HashSet};
use stepwell_model::{
    Acceptance, Arrival, Code, Effects, Ending, Fact, FactKind, Finish, Keeps, Name, PassedOn, Signal, SignalStart,
    StepFact, StepKind, Timestamp, Value, WhichSignals,
};

use crate::inherit::inherited;

/// What becomes of a signal if its run ends and no run of the chain follows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SignalOutcome {
    Read,
    /// It goes to the next run. The first with `can_be_input` gives that run its input.
    NextRun {
        can_be_input: bool,
    },
    /// It becomes a dead letter, since it is not from a trigger with `start`.
    Unread,
    /// It becomes a dead letter, since it was passed on before and the run that got it read none of that name.
    /// Otherwise a workflow that never reads a signal would be started for ever.
    NeverRead,
    /// It becomes a dead letter, since a run with it as its input would repeat what an earlier run has changed.
    UsedAsInput,
}

pub struct SortedSignal<'a> {
    pub at: Timestamp,
    pub signal: &'a Signal,
    pub outcome: SignalOutcome,
}

/// Gives the first of `histories` with all that it inherits. Each is of a run that ended before it had copied all from
/// the next in the list, except the last, which lacks nothing.
pub fn with_inheritance(histories: Vec<Vec<Fact>>, now: Timestamp) -> Vec<Fact> {
    let whole = histories.into_iter().rev().reduce(|before, mut later| {
        let lacking = inherited(&later, &before, now);
        // They go before its end, so that its own last fact still says how it ended.
        let end = later.pop();
        later.into_iter().chain(lacking).chain(end).collect()
    });
    whole.unwrap_or_default()
}

/// All signals of a run that has ended, in the order of its inbox. The history must have all that the run inherits.
pub fn sort_signals(history: &[Fact]) -> Vec<SortedSignal<'_>> {
    let mut signals = read_or_unread(history);
    let mut never_read = HashSet::default();
    if !was_stopped_from_outside(history) {
        for SortedSignal { signal, outcome, .. } in &signals {
            if *outcome == SignalOutcome::Unread
                && signal.start.as_ref().is_some_and(|it| it.passed_on == PassedOn::First)
            {
                never_read.insert(signal.name.clone());
            }
        }
    }
    // The input of a run that has changed nothing can be given to another.
    let harmless_input = acceptance(history)
        .filter(|it| it.terms.as_ref().is_none_or(|terms| terms.previous_run.is_none()))
        .filter(|_| !may_have_changed_something(history))
        .map(|it| &it.source.input);
    for SortedSignal { signal, outcome, .. } in &mut signals {
        let (SignalOutcome::Unread, Some(start)) = (*outcome, &signal.start) else { continue };
        *outcome = if start.passed_on != PassedOn::Never && never_read.contains(&signal.name) {
            SignalOutcome::NeverRead
        } else {
            SignalOutcome::NextRun { can_be_input: !start.was_input || harmless_input == Some(&signal.body) }
        };
    }
    if !signals.iter().any(|it| it.outcome == SignalOutcome::NextRun { can_be_input: true }) {
        for it in signals.iter_mut().filter(|it| matches!(it.outcome, SignalOutcome::NextRun { .. })) {
            it.outcome = SignalOutcome::UsedAsInput;
        }
    }
    signals
}

/// What the next run is started from, if any of the signals is for one.
pub fn next_input(signals: &[SortedSignal]) -> Option<(Box<SignalStart>, Value)> {
    let first = signals.iter().find(|it| it.outcome == SignalOutcome::NextRun { can_be_input: true })?.signal;
    Some((first.start.clone()?, first.body.clone()))
}

/// The arrivals that the run with `history` copies from `earlier`.
pub(crate) fn inherited_signals(history: &[Fact], earlier: &[Fact], keeps: &Keeps) -> Vec<Fact> {
    let own = acceptance(history);
    let which = own.and_then(|it| it.terms.as_ref()).map(|terms| terms.inherited_signals.which).unwrap_or_default();
    let has = |is_it: fn(&FactKind) -> bool| earlier.iter().any(|fact| is_it(&fact.kind));
    let were_left = has(|kind| *kind == FactKind::SignalsLeft);
    // A terminated run is followed only by a reset that replaces it.
    let followed_the_chain = has(|kind| matches!(kind, FactKind::Followed(_)))
        && !has(|kind| matches!(kind, FactKind::Ended(Ending::Terminated(_))));

    let mut facts = Vec::new();
    for SortedSignal { at, signal, outcome } in sort_signals(earlier) {
        let is_for_next_run = matches!(outcome, SignalOutcome::NextRun { .. });
        let is_copied = if which == WhichSignals::FromTriggers {
            is_for_next_run
        } else if !keeps.has_results() {
            outcome != SignalOutcome::Read && which != WhichSignals::Read
        } else if outcome == SignalOutcome::Read {
            // The results that a reset keeps use their signals up again.
            true
        } else if which == WhichSignals::Read {
            false
        } else if were_left {
            !is_for_next_run
        } else {
            !followed_the_chain
        };
        if !is_copied {
            continue;
        }
        let mut signal = signal.clone();
        if outcome == SignalOutcome::Read {
            // It has been handled once. The reset may do so again, but no later run may without a person's word.
            signal.start = None;
        }
        if let Some(start) = signal.start.as_mut().filter(|_| which == WhichSignals::FromTriggers) {
            start.passed_on = if facts.is_empty() { PassedOn::First } else { PassedOn::Later };
            start.was_input |= own.is_some_and(|own| own.source.input == signal.body);
        }
        facts.push(Fact { at, kind: FactKind::Arrived(Box::new(Arrival::Signal(signal))) });
    }
    facts
}

fn acceptance(history: &[Fact]) -> Option<&Acceptance> {
    if let FactKind::Accepted(acceptance) = &history.first()?.kind { Some(acceptance) } else { None }
}

/// Inherited signals come first. Those of one name are read in order, so a count says which are read.
fn read_or_unread(history: &[Fact]) -> Vec<SortedSignal<'_>> {
    let (mut signals, mut own, mut reads) = (Vec::new(), Vec::new(), HashMap::<&Name, usize>::default());
    for Fact { at, kind } in history {
        match kind.unwrapped() {
            FactKind::Arrived(arrival) if let Arrival::Signal(signal) = &**arrival => {
                let list = if matches!(kind, FactKind::Kept(_)) { &mut signals } else { &mut own };
                list.push(SortedSignal { at: *at, signal, outcome: SignalOutcome::Unread });
            }
            FactKind::Step(
                step,
                StepFact::Finished(Finish { kind: StepKind::WaitForSignal, outcome: Ok(Some(_)), .. }),
            ) => *reads.entry(&step.name).or_default() += 1,
            _ => {}
        }
    }
    signals.append(&mut own);
    for it in &mut signals {
        if let Some(left @ 1..) = reads.get_mut(&it.signal.name) {
            *left -= 1;
            it.outcome = SignalOutcome::Read;
        }
    }
    signals
}

/// Such an end says nothing about whether the workflow reads its signals.
fn was_stopped_from_outside(history: &[Fact]) -> bool {
    let was_claimed = history.iter().any(|fact| matches!(fact.kind, FactKind::Claimed(_)));
    history.iter().any(|fact| match &fact.kind {
        FactKind::Arrived(arrival) => matches!(**arrival, Arrival::Cancel(_)),
        FactKind::Ended(Ending::Cancelled(_)) => !was_claimed,
        FactKind::Ended(Ending::Terminated(why)) => why.code == Code::Terminated,
        _ => false,
    })
}

fn may_have_changed_something(history: &[Fact]) -> bool {
    let effects = Effects::of_history(history);
    let lost_progress =
        |fact: &Fact| matches!(&fact.kind, FactKind::Ended(Ending::Failed(why)) if why.code == Code::ProgressUnknown);
    effects.steps().any(|(_, step)| step.changes().next().is_some())
        || effects.needs_release().is_some()
        || history.iter().any(lost_progress)
}
