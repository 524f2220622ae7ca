//! Handles the signals that a run leaves unread when its chain ends. They start the next run, or become dead letters.
//!
//! The record of the unread signals is written in the commit that ends the run, and each later step updates the record
//! in its own commit. So any ingress may do the work, or several at once, and a new leader continues where the last
//! leader stopped.

use std::collections::BTreeMap;
use std::ops::Bound;

use stepwell_ambient::HashMap;
use stepwell_model::messages::{GetUnreadSignals, SettleUnreadSignals, UndeliveredSignal, UnreadSignalsStep};
use stepwell_model::{
    Acceptance, Code, DeadLetter, Document, HistoryEventKind, IdempotencyRecord, Inheritance, InheritanceScope,
    InheritedSignals, JournalEvent, LookupResult, Name, NextRun, Refusal, Rejection, RunId, SignalStart,
    StartParameters, StartSpec, UnreadSignal, UnreadSignals, Value, WhichSignals,
};

use crate::Decider;
use crate::runs::start::Cause;

/// This limit keeps a reply within one message.
const PAGE_LENGTH: usize = 32;

#[derive(Default)]
pub(crate) struct AllUnreadSignals {
    by_run: BTreeMap<(Name, RunId), UnreadSignals>,
    /// The run whose signals the next run with a workflow id inherits, by organization and workflow id.
    due: HashMap<(Name, String), RunId>,
}

impl AllUnreadSignals {
    pub fn put(&mut self, unread_signals: UnreadSignals) {
        self.remove(&unread_signals.organization, unread_signals.run);
        if let (NextRun::Due, Some(workflow_id)) = (&unread_signals.next_run, &unread_signals.workflow_id) {
            self.due.insert((unread_signals.organization.clone(), workflow_id.clone()), unread_signals.run);
        }
        self.by_run.insert((unread_signals.organization.clone(), unread_signals.run), unread_signals);
    }

    pub fn remove(&mut self, organization: &Name, run: RunId) {
        let removed = self.by_run.remove(&(organization.clone(), run));
        if let Some(UnreadSignals { next_run: NextRun::Due, workflow_id: Some(workflow_id), .. }) = removed {
            self.due.remove(&(organization.clone(), workflow_id));
        }
    }

    pub fn page(&self, GetUnreadSignals { organization, after }: &GetUnreadSignals) -> Vec<UnreadSignals> {
        let from = (organization.clone(), after.unwrap_or(RunId::from_bytes([0; 16])));
        let all =
            self.by_run.range((Bound::Excluded(from), Bound::Unbounded)).map(|(_, unread_signals)| unread_signals);
        all.take_while(|unread_signals| unread_signals.organization == *organization)
            .take(PAGE_LENGTH)
            .cloned()
            .collect()
    }

    fn get(&self, organization: &Name, run: RunId) -> Option<&UnreadSignals> {
        self.by_run.get(&(organization.clone(), run))
    }

    fn due_for(&self, Acceptance { organization, workflow_id, .. }: &Acceptance) -> Option<&UnreadSignals> {
        if self.due.is_empty() {
            return None;
        }
        self.get(organization, *self.due.get(&(organization.clone(), workflow_id.clone()?))?)
    }
}

impl Decider<'_> {
    /// Passes on the unread signals of a run that is about to end. `next` holds the start parameters of its successor,
    /// if it has one.
    pub(crate) fn hand_signals_over(&mut self, id: RunId, next: Option<&mut StartParameters>) {
        let run = self.run(id);
        let state = run.state();
        let mut size = run.signals_to_hand_over();
        if let Some(parameters) = next {
            if parameters.inherits.as_ref().is_some_and(|inherits| inherits.scope.has_results()) {
                // A reset also copies the signals that were read, and their results.
                size.bytes = size.bytes.max(run.size.bytes / 2);
                size.blob_bytes = size.blob_bytes.max(run.size.blob_bytes / 2);
                // This record keeps a later reset of the same run from getting the unread signals too.
                self.write_idempotency_record(UnreadSignal::record_key(id), &IdempotencyRecord::default(), true);
            }
            parameters.inherited_signals.size = size;
            return;
        }
        // A test run's signals must neither start a production run nor appear among production's dead letters.
        if run.is_test() || (state.unread_signals == 0 && !state.inheriting) {
            return;
        }
        let may_start = run.workflow_id.is_some() && (state.inbox.has_had_starts || state.inheriting);
        let unread_signals = UnreadSignals {
            organization: run.organization.clone(),
            run: id,
            workflow: run.workflow.clone(),
            workflow_id: run.workflow_id.clone(),
            ancestry: run.parameters().ancestry.clone(),
            size,
            next_run: if may_start { NextRun::Due } else { NextRun::Settled },
            letters: 0,
        };
        self.append_history(id, [HistoryEventKind::SignalsLeftUnread]);
        self.emit(JournalEvent::UnreadSignals(Box::new(unread_signals)));
    }

    /// Makes a run that is about to start inherit the signals that wait for the next run of its workflow id, whatever
    /// started it. The run gets them before its own signals, which preserves their order without blocking any sender.
    pub(crate) fn adopt_unread_signals(&mut self, acceptance: &Acceptance, parameters: &mut StartParameters) {
        if parameters.inherits.is_some() {
            return;
        }
        let Some(unread_signals) = self.state.unread_signals.due_for(acceptance) else { return };
        parameters.inherits =
            Some(Inheritance { from: unread_signals.run, scope: InheritanceScope::UnreadSignals, resend: false });
        parameters.inherited_signals =
            InheritedSignals { size: unread_signals.size, which: WhichSignals::FromTriggers };
        self.emit(JournalEvent::UnreadSignals(Box::new(UnreadSignals {
            next_run: NextRun::Settled,
            ..unread_signals.clone()
        })));
    }

    /// Decides which signals the reset `id` inherits from the ended run `old`. This writes a record, so nothing may
    /// refuse the reset afterwards.
    pub(crate) fn signals_for_reset(
        &mut self,
        id: RunId,
        old: RunId,
        acceptance: &Acceptance,
        lookup_result: &LookupResult,
    ) -> Result<WhichSignals, Rejection> {
        // A run can inherit from only one run. It will soon be known whether a next run needs the workflow id.
        if self.state.unread_signals.due_for(acceptance).is_some() {
            return Err(Rejection::Later);
        }
        if self.earlier_idempotency_record(UnreadSignal::record_key(old), None, lookup_result)?.is_some() {
            return Ok(WhichSignals::Read);
        }
        self.write_idempotency_record(UnreadSignal::record_key(old), &IdempotencyRecord::of(id, true), true);
        Ok(WhichSignals::All)
    }

    pub(crate) fn settle_unread_signals(
        &mut self,
        settle: SettleUnreadSignals,
    ) -> Result<Option<UnreadSignals>, Rejection> {
        let SettleUnreadSignals { organization, run, lookup_result, step } = settle;
        let Some(unread_signals) = self.state.unread_signals.get(&organization, run).cloned() else { return Ok(None) };
        let is_due = unread_signals.next_run == NextRun::Due;
        match step {
            UnreadSignalsStep::StartNextRun(first) if is_due => {
                self.start_next_run(unread_signals, first, lookup_result)?
            }
            UnreadSignalsStep::Letters { from, letters, is_last } if !is_due && from == unread_signals.letters => {
                let count = from + letters.len() as u32;
                for letter in letters {
                    self.store_unread_signal(&unread_signals, letter);
                }
                self.emit(if is_last {
                    JournalEvent::UnreadSignalsSettled { organization: organization.clone(), run }
                } else {
                    JournalEvent::UnreadSignals(Box::new(UnreadSignals { letters: count, ..unread_signals }))
                });
            }
            // Another ingress, or an earlier copy of this command, has done the step.
            _ => {}
        }
        Ok(self.state.unread_signals.get(&organization, run).cloned())
    }

    fn start_next_run(
        &mut self,
        unread_signals: UnreadSignals,
        first: Option<(Box<SignalStart>, Document)>,
        lookup_result: LookupResult,
    ) -> Result<(), Rejection> {
        let next_run = match first
            .map(|(start, input)| self.start_from_signal(&unread_signals, *start, input, lookup_result))
        {
            // The new run has adopted the signals.
            Some(Ok(())) => return Ok(()),
            Some(Err(Rejection::Refused(refusal))) if refusal.code.is_capacity_error() => return Err(Rejection::Later),
            Some(Err(Rejection::Refused(refusal))) => {
                let message = format!(
                    "run {} ended without reading the signal, and the next run was refused: {}",
                    unread_signals.run, refusal.message
                );
                NextRun::Refused(Refusal::new(refusal.code, message).about(unread_signals.run))
            }
            Some(Err(rejection)) => return Err(rejection),
            None => NextRun::Settled,
        };
        self.emit(JournalEvent::UnreadSignals(Box::new(UnreadSignals { next_run, ..unread_signals })));
        Ok(())
    }

    fn start_from_signal(
        &mut self,
        UnreadSignals { organization, workflow_id, ancestry, .. }: &UnreadSignals,
        SignalStart { workflow, event, trigger, .. }: SignalStart,
        input: Document,
        lookup_result: LookupResult,
    ) -> Result<(), Rejection> {
        let version = self.state.catalog.workflow(organization, &workflow).and_then(|found| found.triggered());
        if !version
            .is_some_and(|version| version.definition.triggers.iter().any(|rule| rule.event == event && rule.start))
        {
            let message = format!("{workflow:?} is off, or its published version has no such trigger");
            return Err(Refusal::new(Code::WorkflowOff, message).into());
        }
        let mut launch = StartSpec { workflow_id: workflow_id.clone(), ..StartSpec::new(workflow, input) };
        // Only a run that inherits the signals may count as their next run.
        launch.options.conflict = Some(stepwell_model::ConflictPolicy::Fail);
        let cause =
            Cause { ancestry: ancestry.clone(), ..Cause::of_topic(organization, &event, trigger, lookup_result) };
        self.launch(self.new_id(), launch, &cause).map(drop)
    }

    fn store_unread_signal(&mut self, unread_signals: &UnreadSignals, letter: UndeliveredSignal) {
        let UndeliveredSignal { signal, reason, goes_with_reset } = letter;
        let unread = UnreadSignal {
            name: signal.name.clone(),
            run: unread_signals.run,
            workflow_id: unread_signals.workflow_id.clone(),
            starts: signal.start.is_some(),
            goes_with_reset,
        };
        let (event, workflow, trigger) = match signal.start {
            Some(start) => (start.event, start.workflow, start.trigger),
            None => (signal.name, unread_signals.workflow.clone(), Value::null()),
        };
        self.emit(JournalEvent::DeadLetter(Box::new(DeadLetter {
            id: self.new_id(),
            organization: unread_signals.organization.clone(),
            at: self.context.now,
            event,
            reason,
            body: signal.body,
            trigger,
            workflow: Some(workflow),
            signal: Some(Box::new(unread)),
        })));
        // Dead letters are listed and replayed in order of time, so each signal needs a later time than the last.
        self.context.now.0 += 1;
    }
}
