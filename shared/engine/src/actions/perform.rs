//! Carries out a caller's action exactly once, however often it is requested.

use stepwell_model::messages::{Action, ActionRequest, ActionResult, Idempotency};
use stepwell_model::{
    Digest, IdempotencyRecord, InboxMessage, JournalEvent, LookupRequest, LookupResult, Name, Rejection, RunId, Topic,
};

use crate::Decider;
use crate::actions::lookups::{found, look_up};
use crate::runs::start::Cause;

impl Decider<'_> {
    pub(crate) fn handle_action(&mut self, mut request: ActionRequest) -> Result<ActionResult, Rejection> {
        let key = request.key;
        let id = request.id;
        let batch = request.batch;
        // This check comes first, because a caller with an old URL must not see the idempotency record either.
        if let Action::Webhook { workflow, seen, .. } = &request.action {
            self.check_webhook(&request.organization, workflow, *seen)?;
        }
        let mut earlier = self.earlier_idempotency_record(key, Some(id), &request.lookup_result)?;
        let Idempotency { fingerprint, other_keys, retained_until } = std::mem::take(&mut request.idempotency);
        for other in &other_keys {
            if earlier.is_none() {
                earlier = self.earlier_idempotency_record(*other, None, &request.lookup_result)?;
            }
        }
        let idempotency_record = match earlier {
            Some(idempotency_record) => {
                idempotency_record.check_repeat(fingerprint)?;
                idempotency_record
            }
            None => {
                if let Some(batch) = batch {
                    self.running_batch(&request.organization, batch)?;
                }
                // A dead letter can be replayed only once, so this record must last as long as the dead letter is
                // retained.
                let lasting = matches!(request.action, Action::Replay { .. });
                let idempotency_record = IdempotencyRecord { fingerprint, retained_until, ..self.perform(request)? };
                self.write_idempotency_record(key, &idempotency_record, lasting);
                for other in other_keys {
                    self.write_idempotency_record(other, &idempotency_record, false);
                }
                if let Some(batch) = batch {
                    self.count_in_batch(batch);
                }
                idempotency_record
            }
        };
        let run = idempotency_record
            .runs
            .first()
            .and_then(|id| self.state.run(*id))
            .map(|run| self.state.run_for_ingress(run, self.context.now));
        Ok(ActionResult { idempotency_record, run })
    }

    fn perform(&mut self, request: ActionRequest) -> Result<IdempotencyRecord, Rejection> {
        let ActionRequest { organization, id, lookup_result, origin, by, trace, action, .. } = request;
        let cause = Cause { trace, ..Cause::new(&organization, origin, by, lookup_result) };
        let of_topic = |topic: &Name, trigger, cause: Cause| Cause {
            trace,
            ..Cause::of_topic(&organization, topic, trigger, cause.lookup_result)
        };
        let acted_on = |run| IdempotencyRecord::of(run, false);
        match action {
            Action::Start(launch) => self.launch(id, *launch, &cause),
            Action::Deploy(deploy) => Ok(self.deploy(organization, deploy).map(|()| IdempotencyRecord::default())?),
            Action::Emit { event, body, trigger } => {
                Ok(self.broadcast(&event, body, &of_topic(&event, trigger, cause), false)?.idempotency_record)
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
                Ok(IdempotencyRecord {
                    runs: listening.map(|listening| listening.run_id).into_iter().collect(),
                    ..IdempotencyRecord::default()
                })
            }
            Action::Signal { target, signal } => self.send(&target, InboxMessage::Signal(signal), &cause).map(acted_on),
            Action::Update { target, update } => {
                let index = self.state.find(&cause.organization, &target).map_or(0, |run| run.length);
                Ok(IdempotencyRecord { index, ..acted_on(self.send(&target, InboxMessage::Update(update), &cause)?) })
            }
            Action::Control { target, control, reason } => {
                Ok(acted_on(self.control(&target, control, reason, &cause)?))
            }
            Action::Decide { approval, decision, comment } => {
                Ok(acted_on(self.decide_approval(approval, decision, comment, &cause)?))
            }
            Action::Task { id: lease, report } => {
                Ok(self.report_task(&organization, lease, report).map(|_| IdempotencyRecord::default())?)
            }
            Action::ResetOrRerun(reset_or_rerun) => self.reset_or_rerun(id, *reset_or_rerun, &cause),
            Action::StartBatch(spec) => Ok(IdempotencyRecord::of(self.start_batch(id, *spec, &cause)?, true)),
            Action::Schedule { workflow, name, change } => {
                self.apply_schedule_change(id, (workflow, name), change, cause)
            }
            Action::StopBatch(batch) => Ok(acted_on(self.stop_batch(&cause.organization, batch)?)),
        }
    }

    /// Returns the idempotency record for `key`, if there is one. Asks for a lookup if memory and `lookup_result`
    /// together cannot tell. `id` is the id of the run that the action would start.
    pub(crate) fn earlier_idempotency_record(
        &self,
        key: Digest,
        id: Option<RunId>,
        lookup_result: &LookupResult,
    ) -> Result<Option<IdempotencyRecord>, Rejection> {
        let as_run = id.filter(|id| Digest::from(*id) == key);
        let is_there =
            |id: &RunId| self.state.run(*id).is_some() || found(&lookup_result.runs, id).is_some_and(Option::is_some);
        let stored = found(&lookup_result.idempotency_records, &key);
        if let Some(idempotency_record) = self.state.idempotency_records.get(&key).or(stored.and_then(Option::as_ref)) {
            Ok(Some(idempotency_record.clone()))
        } else if let Some(id) = as_run.filter(is_there) {
            Ok(Some(IdempotencyRecord::of(id, true)))
        } else if stored.is_some() && self.state.idempotency_records.is_lookup_current(lookup_result.position) {
            Ok(None)
        } else {
            Err(look_up(
                lookup_result,
                LookupRequest {
                    idempotency_records: vec![key],
                    runs: as_run.into_iter().collect(),
                    ..LookupRequest::default()
                },
            ))
        }
    }

    pub(crate) fn write_idempotency_record(
        &mut self,
        key: Digest,
        idempotency_record: &IdempotencyRecord,
        lasting: bool,
    ) {
        if self.state.idempotency_records.get(&key).is_none() {
            self.emit(JournalEvent::IdempotencyRecord {
                key,
                at: self.context.now,
                lasting,
                idempotency_record: idempotency_record.clone(),
            });
        }
    }
}
