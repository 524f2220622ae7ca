//! Accepts history events from a run's holder, in order and without gaps.

use stepwell_model::messages::{Report, Reported};
use stepwell_model::{
    Answer, Awaited, Ending, HistoryEvent, HistoryEventKind, JournalEvent, Phase, RunId, StateKey, StateWrite,
    StepEvent,
};

use crate::Decider;
use crate::runs::ending::{Stop, abandoned_by};

impl Decider<'_> {
    pub(crate) fn report(&mut self, Report { run: id, holder, offset, mut events }: Report) -> Reported {
        let reported = match self.state.run(id).map(|run| &run.phase) {
            Some(Phase::Claimed { holder: current, reported }) if *current == holder => *reported,
            _ => return Reported::NotHolder,
        };
        if offset < reported {
            return Reported::Committed;
        }
        let Some((_, others)) = events.split_last() else { return Reported::Invalid };
        let in_order = offset == reported && !others.iter().any(|event| event.kind.ends_claim());
        if !in_order || !events.iter().all(|event| event.kind.is_reportable()) {
            return Reported::Invalid;
        }

        let release = events.pop_if(|last| last.kind.ends_claim()).map(|last| last.kind);
        let mut buffered = Vec::with_capacity(events.len() + 1);
        for event in events {
            self.take_event(id, event, &mut buffered);
        }
        let run = self.run(id);
        let is_within_limits = || {
            let mut size = run.size;
            for event in &buffered {
                size.add(event);
            }
            self.exceeded_limit(size).is_none()
        };
        match release {
            _ if !run.is_open() => return Reported::NotHolder,
            // The end of most runs has no consequences, and one journal event is cheaper than two.
            Some(HistoryEventKind::Ended(ending @ Ending::Completed(_)))
                if run.state.is_none() && is_within_limits() =>
            {
                buffered.push(HistoryEvent { at: self.context.now, kind: HistoryEventKind::Ended(ending) });
                self.extend(id, buffered);
                self.react_to_end(id);
            }
            Some(HistoryEventKind::Ended(ending)) => {
                self.extend(id, buffered);
                if !self.enforce_limits(id) {
                    self.end(id, ending);
                }
            }
            release => {
                let unseen = matches!(&release, Some(HistoryEventKind::Suspended(wait)) if wait.seen < run.state().inbox_messages);
                // A run's own times all come from the scheduler's clock, so that they can be compared.
                if let Some(kind) = release {
                    buffered.push(HistoryEvent { at: self.context.now, kind });
                }
                if unseen {
                    buffered.push(HistoryEvent { at: self.context.now, kind: HistoryEventKind::Woken });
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
    fn take_event(&mut self, id: RunId, mut event: HistoryEvent, buffered: &mut Vec<HistoryEvent>) {
        match &mut event.kind {
            HistoryEventKind::Step { step, event: StepEvent::CommandIssued { command, lookup_result } } => {
                let step = step.clone();
                let full_command = (**command).clone();
                let lookup_result = *lookup_result.take().unwrap_or_default();
                if let Some(document) = command.document_mut() {
                    document.outline = None;
                }
                buffered.push(event);
                self.extend(id, std::mem::take(buffered));
                self.handle_step_command(id, step, full_command, lookup_result);
            }
            HistoryEventKind::Step { step, event: StepEvent::RateSlotRequested { key, spacing } } => {
                let step = step.clone();
                let spacing = *spacing;
                let run = self.run(id);
                let key = key.derive(&[run.organization.as_bytes()]).in_environment(run.is_test());
                buffered.push(event);
                self.extend(id, std::mem::take(buffered));
                let slot = self.reserve_rate_slot(key, spacing);
                self.answer(id, step, Answer::RateSlot(slot));
            }
            HistoryEventKind::CancelSeen { .. } | HistoryEventKind::Unwinding { .. } => {
                buffered.push(event);
                self.extend(id, std::mem::take(buffered));
                self.cancel_children(id);
                self.cancel_tasks(id, None);
            }
            HistoryEventKind::Step { step, event: StepEvent::Withdrawn } => {
                let step = step.clone();
                buffered.push(event);
                self.extend(id, std::mem::take(buffered));
                self.cancel_tasks(id, Some(&step));
            }
            // The run has stopped waiting for a child that has not ended.
            HistoryEventKind::Step { step, event: StepEvent::Finished(_) }
                if let Some(&Awaited::Child { run: child, own: true, .. }) =
                    self.run(id).state().pending_for(step).map(|pending| &pending.what) =>
            {
                buffered.push(event);
                self.extend(id, std::mem::take(buffered));
                self.stop(vec![(child, Stop::Cancel(abandoned_by(id)))]);
            }
            HistoryEventKind::Step { event: StepEvent::Finished(finish), .. } => {
                for StateWrite { key, change } in std::mem::take(&mut finish.writes) {
                    let Some(run) = self.state.open_run(id) else { break };
                    self.emit(JournalEvent::State {
                        key: StateKey::new(&run.organization, &run.workflow, run.is_test(), key),
                        change,
                    });
                }
                buffered.push(event);
            }
            _ => buffered.push(event),
        }
    }
}
