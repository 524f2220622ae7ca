//! Carries out a caller's action exactly once, however often it is requested.

use stepwell_model::messages::{Act, Acted, Action, Idempotency};
use stepwell_model::{Arrival, Digest, Event, Evidence, Name, NotDone, Receipt, RunId, Topic, Wanted};

use crate::Decider;
use crate::actions::lookups::{found, look_up};
use crate::runs::start::Cause;

impl Decider<'_> {
    pub(crate) fn handle_action(&mut self, mut request: Act) -> Result<Acted, NotDone> {
        let key = request.key;
        let id = request.id;
        let batch = request.batch;
        // This check comes first, because a caller with an old URL must not see the idempotency record either.
        if let Action::Webhook { workflow, seen, .. } = &request.action {
            self.check_webhook(&request.organization, workflow, *seen)?;
        }
        let mut earlier = self.earlier_receipt(key, Some(id), &request.evidence)?;
        let Idempotency { fingerprint, other_keys, kept_until } = std::mem::take(&mut request.idempotency);
        for other in &other_keys {
            if earlier.is_none() {
                earlier = self.earlier_receipt(*other, None, &request.evidence)?;
            }
        }
        let receipt = match earlier {
            Some(receipt) => {
                receipt.check_repeat(fingerprint)?;
                receipt
            }
            None => {
                if let Some(batch) = batch {
                    self.running_batch(&request.organization, batch)?;
                }
                // A dead letter can be replayed only once, so this record must last as long as the dead letter is
                // retained.
                let lasting = matches!(request.action, Action::Replay { .. });
                let receipt = Receipt { fingerprint, kept_until, ..self.perform(request)? };
                self.leave_receipt(key, &receipt, lasting);
                for other in other_keys {
                    self.leave_receipt(other, &receipt, false);
                }
                if let Some(batch) = batch {
                    self.count_in_batch(batch);
                }
                receipt
            }
        };
        let run =
            receipt.runs.first().and_then(|id| self.state.run(*id)).map(|run| self.state.shown(run, self.context.now));
        Ok(Acted { receipt, run })
    }

    fn perform(&mut self, request: Act) -> Result<Receipt, NotDone> {
        let Act { organization, id, evidence, origin, by, trace, action, .. } = request;
        let cause = Cause { trace, ..Cause::new(&organization, origin, by, evidence) };
        let of_topic = |topic: &Name, trigger, cause: Cause| Cause {
            trace,
            ..Cause::of_topic(&organization, topic, trigger, cause.evidence)
        };
        let acted_on = |run| Receipt::of(run, false);
        match action {
            Action::Start(launch) => self.launch(id, *launch, &cause),
            Action::Deploy(deploy) => Ok(self.deploy(organization, deploy).map(|()| Receipt::default())?),
            Action::Emit { event, body, trigger } => {
                Ok(self.broadcast(&event, body, &of_topic(&event, trigger, cause), false)?.receipt)
            }
            Action::Webhook { workflow, body, trigger, .. } => {
                self.handle_webhook(id, &workflow, &body, of_topic(&Topic::Webhook(&workflow).name(), trigger, cause))
            }
            Action::Replay { event, workflow, body, trigger, signal } => {
                let to = (&event, workflow.as_ref());
                let cause = of_topic(&event, trigger, cause);
                match signal {
                    Some(unread) => self.replay_signal(id, to, *unread, body, &cause),
                    None => self.replay_letter(id, to, body, &cause),
                }
            }
            Action::Workflow { workflow: name, change } => {
                self.change_workflow(&organization, &name, change)?;
                let listening = self.workflow(&organization, &name)?.controls.listening;
                Ok(Receipt {
                    runs: listening.map(|listening| listening.run_id).into_iter().collect(),
                    ..Receipt::default()
                })
            }
            Action::Signal { target, signal } => self.send(&target, Arrival::Signal(signal), &cause).map(acted_on),
            Action::Update { target, update } => {
                let index = self.state.find(&cause.organization, &target).map_or(0, |run| run.length);
                Ok(Receipt { place: index, ..acted_on(self.send(&target, Arrival::Update(update), &cause)?) })
            }
            Action::Control { target, control, reason } => {
                Ok(acted_on(self.control(&target, control, reason, &cause)?))
            }
            Action::Decide { approval, decision, comment } => {
                Ok(acted_on(self.decide_approval(approval, decision, comment, &cause)?))
            }
            Action::Task { id: lease, report } => {
                Ok(self.report_task(&organization, lease, report).map(|_| Receipt::default())?)
            }
            Action::Redo(redo) => self.reset_or_rerun(id, *redo, &cause),
            Action::StartBatch(spec) => Ok(Receipt::of(self.start_batch(id, *spec, &cause)?, true)),
            Action::Schedule { workflow, name, order: change } => {
                self.apply_schedule_change(id, (workflow, name), change, cause)
            }
            Action::StopBatch(batch) => Ok(acted_on(self.stop_batch(&cause.organization, batch)?)),
        }
    }

    /// Returns the idempotency record for `key`, if there is one. Asks for a lookup if memory and `lookup_result`
    /// together cannot tell. `id` is the id of the run that the action would start.
    pub(crate) fn earlier_receipt(
        &self,
        key: Digest,
        id: Option<RunId>,
        evidence: &Evidence,
    ) -> Result<Option<Receipt>, NotDone> {
        let as_run = id.filter(|id| Digest::from(*id) == key);
        let is_there =
            |id: &RunId| self.state.run(*id).is_some() || found(&evidence.runs, id).is_some_and(Option::is_some);
        let stored = found(&evidence.receipts, &key);
        if let Some(receipt) = self.state.receipts.get(&key).or(stored.and_then(Option::as_ref)) {
            Ok(Some(receipt.clone()))
        } else if let Some(id) = as_run.filter(is_there) {
            Ok(Some(Receipt::of(id, true)))
        } else if stored.is_some() && self.state.receipts.is_lookup_current(evidence.checked) {
            Ok(None)
        } else {
            Err(look_up(
                evidence,
                Wanted { receipts: vec![key], runs: as_run.into_iter().collect(), ..Wanted::default() },
            ))
        }
    }

    pub(crate) fn leave_receipt(&mut self, key: Digest, receipt: &Receipt, lasting: bool) {
        if self.state.receipts.get(&key).is_none() {
            self.emit(Event::Receipt { key, at: self.context.now, lasting, receipt: receipt.clone() });
        }
    }
}
