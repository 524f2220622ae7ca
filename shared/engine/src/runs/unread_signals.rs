//! Handles the signals that a run leaves unread when its chain ends. They start the next run, or become dead letters.
//!
//! The record of the unread signals is written in the commit that ends the run, and each later step updates the record
//! in its own commit. So any ingress may do the work, or several at once, and a new leader continues where the last
//! leader stopped.

use std::collections::BTreeMap;
use std::ops::Bound;

use stepwell_ambient::HashMap;
use stepwell_model::messages::{GetLeftovers, LeftoverLetter, LeftoverStep, SettleLeftovers};
use stepwell_model::{
    Acceptance, Code, DeadLetter, Document, Event, Evidence, FactKind, Inheritance, InheritedSignals, Keeps, Launch,
    Leftovers, Name, NextRun, NotDone, Receipt, Refusal, RunId, SignalStart, Terms, UnreadSignal, Value, WhichSignals,
};

use crate::Decider;
use crate::runs::start::Cause;

/// This limit keeps a reply within one message.
const PAGE_LENGTH: usize = 32;

#[derive(Default)]
pub(crate) struct AllLeftovers {
    by_run: BTreeMap<(Name, RunId), Leftovers>,
    /// The run whose signals the next run with a workflow id inherits, by organization and workflow id.
    due: HashMap<(Name, String), RunId>,
}

impl AllLeftovers {
    pub fn put(&mut self, leftovers: Leftovers) {
        self.remove(&leftovers.organization, leftovers.run);
        if let (NextRun::Due, Some(workflow_id)) = (&leftovers.next_run, &leftovers.workflow_id) {
            self.due.insert((leftovers.organization.clone(), workflow_id.clone()), leftovers.run);
        }
        self.by_run.insert((leftovers.organization.clone(), leftovers.run), leftovers);
    }

    pub fn remove(&mut self, organization: &Name, run: RunId) {
        let removed = self.by_run.remove(&(organization.clone(), run));
        if let Some(Leftovers { next_run: NextRun::Due, workflow_id: Some(workflow_id), .. }) = removed {
            self.due.remove(&(organization.clone(), workflow_id));
        }
    }

    pub fn page(&self, GetLeftovers { organization, after }: &GetLeftovers) -> Vec<Leftovers> {
        let from = (organization.clone(), after.unwrap_or(RunId::from_bytes([0; 16])));
        let all = self.by_run.range((Bound::Excluded(from), Bound::Unbounded)).map(|(_, leftovers)| leftovers);
        all.take_while(|leftovers| leftovers.organization == *organization).take(PAGE_LENGTH).cloned().collect()
    }

    fn get(&self, organization: &Name, run: RunId) -> Option<&Leftovers> {
        self.by_run.get(&(organization.clone(), run))
    }

    fn due_for(&self, Acceptance { organization, workflow_id, .. }: &Acceptance) -> Option<&Leftovers> {
        if self.due.is_empty() {
            return None;
        }
        self.get(organization, *self.due.get(&(organization.clone(), workflow_id.clone()?))?)
    }
}

impl Decider<'_> {
    /// Passes on the unread signals of a run that is about to end. `next` holds the start parameters of its successor,
    /// if it has one.
    pub(crate) fn hand_signals_over(&mut self, id: RunId, next: Option<&mut Terms>) {
        let run = self.run(id);
        let ties = run.ties();
        let mut size = run.signals_to_hand_over();
        if let Some(terms) = next {
            if terms.inherits.as_ref().is_some_and(|inherits| inherits.keeps.has_results()) {
                // A reset also copies the signals that were read, and their results.
                size.bytes = size.bytes.max(run.size.bytes / 2);
                size.blob_bytes = size.blob_bytes.max(run.size.blob_bytes / 2);
                // This record keeps a later reset of the same run from getting the unread signals too.
                self.leave_receipt(UnreadSignal::mark(id), &Receipt::default(), true);
            }
            terms.inherited_signals.size = size;
            return;
        }
        // A test run's signals must neither start a production run nor appear among production's dead letters.
        if run.is_test() || (ties.unread_signals == 0 && !ties.inheriting) {
            return;
        }
        let may_start = run.workflow_id.is_some() && (ties.inbox.has_had_starts || ties.inheriting);
        let leftovers = Leftovers {
            organization: run.organization.clone(),
            run: id,
            workflow: run.workflow.clone(),
            workflow_id: run.workflow_id.clone(),
            lineage: run.terms().lineage.clone(),
            size,
            next_run: if may_start { NextRun::Due } else { NextRun::Settled },
            letters: 0,
        };
        self.note(id, [FactKind::SignalsLeft]);
        self.emit(Event::Leftovers(Box::new(leftovers)));
    }

    /// Makes a run that is about to start inherit the signals that wait for the next run of its workflow id, whatever
    /// started it. The run gets them before its own signals, which preserves their order without blocking any sender.
    pub(crate) fn adopt_leftovers(&mut self, acceptance: &Acceptance, terms: &mut Terms) {
        if terms.inherits.is_some() {
            return;
        }
        let Some(leftovers) = self.state.leftovers.due_for(acceptance) else { return };
        terms.inherits = Some(Inheritance { from: leftovers.run, keeps: Keeps::UnreadSignals, resend: false });
        terms.inherited_signals = InheritedSignals { size: leftovers.size, which: WhichSignals::FromTriggers };
        self.emit(Event::Leftovers(Box::new(Leftovers { next_run: NextRun::Settled, ..leftovers.clone() })));
    }

    /// Decides which signals the reset `id` inherits from the ended run `old`. This writes a record, so nothing may
    /// refuse the reset afterwards.
    pub(crate) fn signals_for_reset(
        &mut self,
        id: RunId,
        old: RunId,
        acceptance: &Acceptance,
        evidence: &Evidence,
    ) -> Result<WhichSignals, NotDone> {
        // A run can inherit from only one run. It will soon be known whether a next run needs the workflow id.
        if self.state.leftovers.due_for(acceptance).is_some() {
            return Err(NotDone::Later);
        }
        if self.earlier_receipt(UnreadSignal::mark(old), None, evidence)?.is_some() {
            return Ok(WhichSignals::Read);
        }
        self.leave_receipt(UnreadSignal::mark(old), &Receipt::of(id, true), true);
        Ok(WhichSignals::All)
    }

    pub(crate) fn settle_leftovers(&mut self, settle: SettleLeftovers) -> Result<Option<Leftovers>, NotDone> {
        let SettleLeftovers { organization, run, evidence, step } = settle;
        let Some(leftovers) = self.state.leftovers.get(&organization, run).cloned() else { return Ok(None) };
        let is_due = leftovers.next_run == NextRun::Due;
        match step {
            LeftoverStep::Begin(first) if is_due => self.start_next_run(leftovers, first, evidence)?,
            LeftoverStep::Letters { from, letters, is_last } if !is_due && from == leftovers.letters => {
                let count = from + letters.len() as u32;
                for letter in letters {
                    self.store_unread_signal(&leftovers, letter);
                }
                self.emit(if is_last {
                    Event::LeftoversSettled { organization: organization.clone(), run }
                } else {
                    Event::Leftovers(Box::new(Leftovers { letters: count, ..leftovers }))
                });
            }
            // Another ingress, or an earlier copy of this command, has done the step.
            _ => {}
        }
        Ok(self.state.leftovers.get(&organization, run).cloned())
    }

    fn start_next_run(
        &mut self,
        leftovers: Leftovers,
        first: Option<(Box<SignalStart>, Document)>,
        evidence: Evidence,
    ) -> Result<(), NotDone> {
        let next_run = match first.map(|(start, input)| self.start_from_signal(&leftovers, *start, input, evidence)) {
            // The new run has adopted the signals.
            Some(Ok(())) => return Ok(()),
            Some(Err(NotDone::Refused(refusal))) if refusal.code.is_about_room() => return Err(NotDone::Later),
            Some(Err(NotDone::Refused(refusal))) => {
                let message = format!(
                    "run {} ended without reading the signal, and the next run was refused: {}",
                    leftovers.run, refusal.message
                );
                NextRun::Refused(Refusal::new(refusal.code, message).about(leftovers.run))
            }
            Some(Err(rejection)) => return Err(rejection),
            None => NextRun::Settled,
        };
        self.emit(Event::Leftovers(Box::new(Leftovers { next_run, ..leftovers })));
        Ok(())
    }

    fn start_from_signal(
        &mut self,
        Leftovers { organization, workflow_id, lineage: ancestry, .. }: &Leftovers,
        SignalStart { workflow, event, trigger, .. }: SignalStart,
        input: Document,
        evidence: Evidence,
    ) -> Result<(), NotDone> {
        let version = self.state.catalog.workflow(organization, &workflow).and_then(|found| found.triggered());
        if !version
            .is_some_and(|version| version.definition.triggers.iter().any(|rule| rule.event == event && rule.start))
        {
            let message = format!("{workflow:?} is off, or its published version has no such trigger");
            return Err(Refusal::new(Code::WorkflowOff, message).into());
        }
        let mut launch = Launch { workflow_id: workflow_id.clone(), ..Launch::new(workflow, input) };
        // Only a run that inherits the signals may count as their next run.
        launch.options.conflict = Some(stepwell_model::ConflictPolicy::Fail);
        let cause = Cause { ancestry: ancestry.clone(), ..Cause::of_topic(organization, &event, trigger, evidence) };
        self.launch(self.new_id(), launch, &cause).map(drop)
    }

    fn store_unread_signal(&mut self, leftovers: &Leftovers, letter: LeftoverLetter) {
        let LeftoverLetter { signal, reason, goes_with_reset } = letter;
        let unread = UnreadSignal {
            name: signal.name.clone(),
            run: leftovers.run,
            workflow_id: leftovers.workflow_id.clone(),
            starts: signal.start.is_some(),
            goes_with_reset,
        };
        let (event, workflow, trigger) = match signal.start {
            Some(start) => (start.event, start.workflow, start.trigger),
            None => (signal.name, leftovers.workflow.clone(), Value::null()),
        };
        self.emit(Event::DeadLetter(Box::new(DeadLetter {
            id: self.new_id(),
            organization: leftovers.organization.clone(),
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
