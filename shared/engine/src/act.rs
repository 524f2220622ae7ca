//! Carries out a caller's action exactly once, however often it is requested.

use stepwell_model::action::{Act, Acted, Action, Evidence, Idempotency, NotDone, Wanted};
use stepwell_model::{Arrival, Digest, Event, Name, Receipt, RunId, Topic};

use crate::Decider;
use crate::start::Cause;

/// Returns a rejection that asks the sender to look up `more`. It also asks again for everything in `lookup_result`,
/// because all of a lookup result must be read at one journal position.
pub(crate) fn look_up(evidence: &Evidence, more: Wanted) -> NotDone {
    NotDone::LookUp(evidence.subjects().and(more))
}

/// Returns the value that a lookup result has for `key`, or `None` if the key was not looked up.
pub(crate) fn found<'a, K: PartialEq, V>(pairs: &'a [(K, V)], key: &K) -> Option<&'a V> {
    pairs.iter().find(|(other, _)| other == key).map(|(_, value)| value)
}

impl Decider<'_> {
    pub(crate) fn act(&mut self, mut act: Act) -> Result<Acted, NotDone> {
        let (key, id, batch) = (act.key, act.id, act.batch);
        // This check comes first, because a caller with an old URL must not see the idempotency record either.
        if let Action::Webhook { workflow, seen, .. } = &act.action {
            self.check_webhook(&act.organization, workflow, *seen)?;
        }
        let mut earlier = self.earlier_receipt(key, Some(id), &act.evidence)?;
        let Idempotency { fingerprint, other_keys, kept_until } = std::mem::take(&mut act.idempotency);
        for other in &other_keys {
            if earlier.is_none() {
                earlier = self.earlier_receipt(*other, None, &act.evidence)?;
            }
        }
        let receipt = match earlier {
            Some(receipt) => {
                receipt.check_repeat(fingerprint)?;
                receipt
            }
            None => {
                batch.map(|batch| self.running_batch(&act.organization, batch)).transpose()?;
                // A dead letter can be replayed only once, so this record must last as long as the dead letter is
                // retained.
                let lasting = matches!(act.action, Action::Replay { .. });
                let receipt = Receipt { fingerprint, kept_until, ..self.perform(act)? };
                self.leave_receipt(key, &receipt, lasting);
                for other in other_keys {
                    self.leave_receipt(other, &receipt, false);
                }
                batch.inspect(|batch| self.count_in_batch(*batch));
                receipt
            }
        };
        let run =
            receipt.runs.first().and_then(|id| self.state.run(*id)).map(|run| self.state.shown(run, self.context.now));
        Ok(Acted { receipt, run })
    }

    fn perform(&mut self, act: Act) -> Result<Receipt, NotDone> {
        let Act { organization, id, evidence, origin, by, trace, action, .. } = act;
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
                self.take_webhook(id, &workflow, &body, of_topic(&Topic::Webhook(&workflow).name(), trigger, cause))
            }
            Action::Replay { event, workflow, body, trigger, signal } => {
                let (to, cause) = ((&event, workflow.as_ref()), of_topic(&event, trigger, cause));
                match signal {
                    Some(unread) => self.replay_signal(id, to, *unread, body, &cause),
                    None => self.replay_letter(id, to, body, &cause),
                }
            }
            Action::Workflow(name, order) => {
                self.order_workflow(&organization, &name, order)?;
                let listening = self.workflow(&organization, &name)?.controls.listening;
                Ok(Receipt { runs: listening.map(|it| it.run_id).into_iter().collect(), ..Receipt::default() })
            }
            Action::Signal(target, signal) => self.send(&target, Arrival::Signal(signal), &cause).map(acted_on),
            Action::Update(target, update) => {
                let place = self.state.find(&cause.organization, &target).map_or(0, |run| run.length);
                Ok(Receipt { place, ..acted_on(self.send(&target, Arrival::Update(update), &cause)?) })
            }
            Action::Control(target, control, reason) => Ok(acted_on(self.control(&target, control, reason, &cause)?)),
            Action::Decide { approval, decision, comment } => {
                Ok(acted_on(self.decide_approval(approval, decision, comment, &cause)?))
            }
            Action::Task(lease, report) => {
                Ok(self.report_task(&organization, lease, report).map(|_| Receipt::default())?)
            }
            Action::Redo(redo) => self.redo(id, *redo, &cause),
            Action::StartBatch(order) => Ok(Receipt::of(self.start_batch(id, *order, &cause)?, true)),
            Action::Schedule { workflow, name, order } => self.order_schedule(id, (workflow, name), order, cause),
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
        } else if stored.is_some() && self.state.receipts.follows_on(evidence.checked) {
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
