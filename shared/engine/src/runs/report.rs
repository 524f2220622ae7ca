//! Accepts history events from a run's holder, in order and without gaps.

use stepwell_model::messages::{Report, Reported};
use stepwell_model::{Answer, Awaited, Ending, Event, Fact, FactKind, Phase, RunId, StateKey, StateWrite, StepFact};

use crate::Decider;
use crate::runs::ending::{Stop, abandoned_by};

impl Decider<'_> {
    pub(crate) fn report(&mut self, Report { run: id, holder, offset, mut facts }: Report) -> Reported {
        let reported = match self.state.run(id).map(|run| &run.phase) {
            Some(Phase::Claimed { holder: current, reported }) if *current == holder => *reported,
            _ => return Reported::NotHolder,
        };
        if offset < reported {
            return Reported::Committed;
        }
        let Some((_, others)) = facts.split_last() else { return Reported::Invalid };
        let in_order = offset == reported && !others.iter().any(|fact| fact.kind.releases());
        if !in_order || !facts.iter().all(|fact| fact.kind.is_reportable()) {
            return Reported::Invalid;
        }

        let release = facts.pop_if(|last| last.kind.releases()).map(|last| last.kind);
        let mut buffered = Vec::with_capacity(facts.len() + 1);
        for fact in facts {
            self.take_fact(id, fact, &mut buffered);
        }
        let run = self.run(id);
        let is_within_limits = || {
            let mut size = run.size;
            for fact in &buffered {
                size.add(fact);
            }
            self.exceeded_limit(size).is_none()
        };
        match release {
            _ if !run.is_open() => return Reported::NotHolder,
            // The end of most runs has no consequences, and one journal event is cheaper than two.
            Some(FactKind::Ended(ending @ Ending::Completed(_))) if run.ties.is_none() && is_within_limits() => {
                buffered.push(Fact { at: self.context.now, kind: FactKind::Ended(ending) });
                self.extend(id, buffered);
                self.react_to_end(id);
            }
            Some(FactKind::Ended(ending)) => {
                self.extend(id, buffered);
                if !self.enforce_limits(id) {
                    self.end(id, ending);
                }
            }
            release => {
                let unseen = matches!(&release, Some(FactKind::Suspended(wait)) if wait.seen < run.ties().arrivals);
                // A run's own times all come from the scheduler's clock, so that they can be compared.
                if let Some(kind) = release {
                    buffered.push(Fact { at: self.context.now, kind });
                }
                if unseen {
                    buffered.push(Fact { at: self.context.now, kind: FactKind::Woken });
                }
                self.extend(id, buffered);
                if self.enforce_limits(id) {
                    return Reported::NotHolder;
                }
            }
        }
        Reported::Committed
    }

    /// Handles one reported event. Events collect in `buffered` until an event needs the scheduler to act.
    fn take_fact(&mut self, id: RunId, mut fact: Fact, buffered: &mut Vec<Fact>) {
        match &mut fact.kind {
            FactKind::Step { step, fact: StepFact::Asked { ask: command, evidence } } => {
                let step = step.clone();
                let full_command = (**command).clone();
                let evidence = *evidence.take().unwrap_or_default();
                if let Some(document) = command.document_mut() {
                    document.outline = None;
                }
                buffered.push(fact);
                self.extend(id, std::mem::take(buffered));
                self.handle_step_command(id, step, full_command, evidence);
            }
            FactKind::Step { step, fact: StepFact::TurnAsked { key, spacing } } => {
                let step = step.clone();
                let spacing = *spacing;
                let run = self.run(id);
                let key = key.derive(&[run.organization.as_bytes()]).kept_apart(run.is_test());
                buffered.push(fact);
                self.extend(id, std::mem::take(buffered));
                let slot = self.reserve_rate_slot(key, spacing);
                self.answer(id, step, Answer::Turn(slot));
            }
            FactKind::CancelSeen { .. } | FactKind::Unwinding { .. } => {
                buffered.push(fact);
                self.extend(id, std::mem::take(buffered));
                self.cancel_children(id);
                self.cancel_tasks(id, None);
            }
            FactKind::Step { step, fact: StepFact::Withdrawn } => {
                let step = step.clone();
                buffered.push(fact);
                self.extend(id, std::mem::take(buffered));
                self.cancel_tasks(id, Some(&step));
            }
            // The run has stopped waiting for a child that has not ended.
            FactKind::Step { step, fact: StepFact::Finished(_) }
                if let Some(&Awaited::Child { run: child, own: true, .. }) =
                    self.run(id).ties().pending_for(step).map(|pending| &pending.what) =>
            {
                buffered.push(fact);
                self.extend(id, std::mem::take(buffered));
                self.stop(vec![(child, Stop::Cancel(abandoned_by(id)))]);
            }
            FactKind::Step { fact: StepFact::Finished(finish), .. } => {
                for StateWrite { key, change } in std::mem::take(&mut finish.writes) {
                    let Some(run) = self.state.open_run(id) else { break };
                    self.emit(Event::State {
                        key: StateKey::new(&run.organization, &run.workflow, run.is_test(), key),
                        change,
                    });
                }
                buffered.push(fact);
            }
            _ => buffered.push(fact),
        }
    }
}
