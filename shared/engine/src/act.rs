//! Carrying a caller's action out once, however often it is asked for.

use stepwell_model::action::{Act, Acted, Action, Evidence, NotDone, Wanted};
use stepwell_model::{Arrival, Digest, Event, Origin, Receipt, RunId};

use crate::Decider;
use crate::start::Cause;

/// Asks for what `evidence` has once more, since all of it must be of one position, and for `more`.
pub(crate) fn look_up(evidence: &Evidence, more: Wanted) -> NotDone {
    NotDone::LookUp(evidence.subjects().and(more))
}

pub(crate) fn found<'a, K: PartialEq, V>(pairs: &'a [(K, V)], key: &K) -> Option<&'a V> {
    pairs.iter().find(|(other, _)| other == key).map(|(_, value)| value)
}

impl Decider<'_> {
    pub(crate) fn act(&mut self, act: Act) -> Result<Acted, NotDone> {
        let (key, id, batch) = (act.key, act.id, act.batch);
        let receipt = match self.earlier_receipt(key, Some(id), &act.evidence)? {
            Some(receipt) => receipt,
            None => {
                batch.map(|batch| self.running_batch(&act.organization, batch)).transpose()?;
                let receipt = self.perform(act)?;
                self.leave_receipt(key, &receipt, false);
                batch.inspect(|batch| self.count_in_batch(*batch));
                receipt
            }
        };
        let run = receipt.runs.first().and_then(|id| self.state.run(*id)).map(|run| self.state.shown(run));
        Ok(Acted { receipt, run })
    }

    fn perform(&mut self, Act { organization, id, evidence, by, trace, action, .. }: Act) -> Result<Receipt, NotDone> {
        let mut cause = Cause {
            organization,
            origin: Origin::Api,
            origin_ref: by,
            trace,
            trigger: None,
            parent: None,
            awaited_by: None,
            evidence,
        };
        let acted_on = |run| Receipt::of(run, false);
        match action {
            Action::Start(launch) => self.launch(id, *launch, &cause),
            Action::Emit { event, body, trigger } => {
                (cause.origin, cause.origin_ref, cause.trigger) = (Origin::Trigger, event.clone(), Some(trigger));
                Ok(self.broadcast(&event, body, &cause)?.receipt)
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
            Action::Redo(redo) => self.redo(id, *redo, &cause),
            Action::StartBatch(order) => Ok(Receipt::of(self.start_batch(id, *order, &cause)?, true)),
            Action::Schedule { workflow, name, order } => self.order_schedule(id, (workflow, name), order, cause),
            Action::StopBatch(batch) => Ok(acted_on(self.stop_batch(&cause.organization, batch)?)),
        }
    }

    /// `id` is that of the run that the action would begin.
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
