//! Starts a run, subject to the policies of its workflow id.

use stepwell_model::time::Span;
use stepwell_model::{
    Acceptance, Code, ConflictPolicy, Ending, FLOW_ACTIVE_MAX, Failure, HistoryEvent, HistoryEventKind,
    IdempotencyRecord, InboxMessage, JournalEvent, LookupRequest, LookupResult, Memo, Name, Origin, QueueKeys, Refusal,
    Rejection, ReusePolicy, RunId, RunInput, StartParameters, StartSpec, Status, TEST_PREFIX, Timestamp, Topic, Trace,
    TriggerAncestry, Value, for_tests, label,
};

use crate::Decider;
use crate::actions::checks::check_input;
use crate::actions::lookups::{found, look_up};
use crate::admission::queues::AdmissionState;

/// Who or what causes a start or another action, and what its sender has looked up in the store.
pub(crate) struct Cause {
    pub organization: Name,
    pub origin: Origin,
    pub origin_ref: Name,
    pub trace: Option<Trace>,
    pub trigger: Option<Value>,
    pub parent: Option<RunId>,
    pub awaited_by: Option<RunId>,
    pub ancestry: TriggerAncestry,
    /// Whether the run is queued even if its queue is full, because there is no caller to refuse.
    pub queues_when_full: bool,
    pub lookup_result: LookupResult,
    pub takes_over: Option<crate::runs::child_effects::Takeover>,
}

impl Cause {
    pub fn new(organization: &Name, origin: Origin, origin_ref: Name, lookup_result: LookupResult) -> Self {
        Self {
            organization: organization.clone(),
            origin,
            origin_ref,
            trace: None,
            trigger: None,
            parent: None,
            awaited_by: None,
            ancestry: TriggerAncestry::default(),
            queues_when_full: false,
            lookup_result,
            takes_over: None,
        }
    }

    pub fn of_topic(organization: &Name, topic: &str, trigger: Value, lookup_result: LookupResult) -> Self {
        let cause = Self::new(organization, Origin::Trigger, Topic::of(topic).origin_ref(), lookup_result);
        Self { trigger: Some(trigger), queues_when_full: true, ..cause }
    }
}

/// What a start will do.
pub(crate) enum StartPlan {
    NewRun { workflow_id: Option<String>, instead_of: Option<RunId>, keys: QueueKeys },
    Use(RunId),
}

pub(crate) fn in_use(workflow_id: &str, open: RunId) -> Refusal {
    Refusal::new(Code::WorkflowIdInUse, format!("run {open} has the workflow id {workflow_id:?} and is still open"))
        .about(open)
}

impl Decider<'_> {
    /// Plans a start and carries it out. `id` is the id for the new run, if one starts.
    pub(crate) fn launch(
        &mut self,
        id: RunId,
        launch: StartSpec,
        cause: &Cause,
    ) -> Result<IdempotencyRecord, Rejection> {
        let plan = self.plan_start(&launch, cause)?;
        if matches!(plan, StartPlan::NewRun { .. }) {
            self.check_room(cause)?;
        }
        Ok(self.execute_plan(id, plan, launch, cause))
    }

    /// Decides what a start will do, without changing anything.
    pub(crate) fn plan_start(&self, launch: &StartSpec, cause: &Cause) -> Result<StartPlan, Rejection> {
        let Cause { organization, lookup_result, .. } = cause;
        let declared = &self.current_version(organization, &launch.workflow, launch.test)?.definition;
        let plan_new_run = |workflow_id, instead_of| {
            let keys = if launch.test || launch.skips_queues {
                QueueKeys::SKIPS_QUEUES
            } else {
                self.render_queue_keys(declared, &launch.input, cause)?
            };
            // A run that starts later is queued at that time, however full the queue is.
            if launch.delay.is_none() && launch.options.cron.is_none() {
                self.check_queues(&launch.workflow, &keys, instead_of, cause)?;
            }
            Ok(StartPlan::NewRun { workflow_id, instead_of, keys })
        };
        // The input is checked only if a run starts, because a signal for an open run is not an input.
        let check_schema =
            || match declared.input_schema.as_ref().map(|schema| check_input(schema, &launch.input.value, cause)) {
                Some(check_result) => {
                    Ok::<_, Rejection>(check_result?.map_err(|why| Refusal::new(Code::InvalidInput, why))?)
                }
                None => Ok(()),
            };
        let plan_new_run =
            |workflow_id, instead_of| check_schema().and_then(|()| plan_new_run(workflow_id, instead_of));
        let workflow_id = match (&launch.workflow_id, &declared.workflow_id) {
            (Some(explicit), _) => explicit.clone(),
            (None, Some(template)) => match template.render(&launch.input) {
                Ok(id) => id,
                // If the input also fails the schema, that error is likely to be clearer.
                Err(why) => return check_schema().and(Err(Refusal::new(Code::InvalidRequest, why).into())),
            },
            (None, None) => return plan_new_run(None, None),
        };
        if !launch.test && workflow_id.starts_with(TEST_PREFIX) {
            let message = format!("only a test run's workflow id begins with {TEST_PREFIX}");
            return Err(Refusal::new(Code::InvalidRequest, message).into());
        }
        let workflow_id = if launch.test { for_tests(&workflow_id) } else { workflow_id };
        // A start that brings a signal is for the open run, if there is one.
        let conflict = launch.options.conflict.or(launch.signal.as_ref().map(|_| ConflictPolicy::UseExisting));
        // People test with the same input again and again, so a test run replaces the previous test run.
        let is_trial = launch.test && cause.parent.is_none();
        let conflict = conflict.or(is_trial.then_some(ConflictPolicy::TerminateExisting));
        let declared_reuse = if launch.test { None } else { declared.options.reuse };
        let reuse = launch.options.reuse.or(declared_reuse).unwrap_or_default();
        let closed = match self.state.workflow_ids.latest(organization, &workflow_id) {
            Some((open, None)) => match conflict.or(declared.options.conflict).unwrap_or_default() {
                ConflictPolicy::Fail => return Err(in_use(&workflow_id, open).into()),
                ConflictPolicy::UseExisting => return self.plan_to_use(open, launch),
                ConflictPolicy::TerminateExisting => {
                    return plan_new_run(Some(workflow_id), Some(open));
                }
            },
            _ if reuse == ReusePolicy::AllowDuplicate => None,
            Some((run, Some(status))) => Some((run, status)),
            None => match found(&lookup_result.workflow_ids, &workflow_id) {
                Some(stored) if self.state.workflow_ids.closed.is_lookup_current(lookup_result.position) => *stored,
                _ => {
                    let request = LookupRequest { workflow_ids: vec![workflow_id.clone()], ..LookupRequest::default() };
                    return Err(look_up(lookup_result, request));
                }
            },
        };
        match closed.filter(|(_, status)| reuse == ReusePolicy::RejectDuplicate || *status == Status::Completed) {
            None => plan_new_run(Some(workflow_id), None),
            Some((run, status)) => {
                let status = label(status);
                let reuse = label(reuse);
                let message = format!(
                    "run {run} had the workflow id {workflow_id:?} and is {status}; the reusePolicy is {reuse}"
                );
                Err(Refusal::new(Code::WorkflowIdReused, message).about(run).into())
            }
        }
    }

    pub(crate) fn plan_to_use(&self, open: RunId, launch: &StartSpec) -> Result<StartPlan, Rejection> {
        if let Some(signal) = &launch.signal {
            self.check_room_for_signal(open, signal)?;
        }
        Ok(StartPlan::Use(open))
    }

    pub(crate) fn execute_plan(
        &mut self,
        id: RunId,
        plan: StartPlan,
        launch: StartSpec,
        cause: &Cause,
    ) -> IdempotencyRecord {
        let StartSpec { workflow, input, options, memo, delay, signal, test, .. } = launch;
        let idempotency_record = match plan {
            StartPlan::Use(open) => IdempotencyRecord::of(open, false),
            StartPlan::NewRun { workflow_id, instead_of, keys } => {
                if let Some(open) = instead_of {
                    self.end(open, replaced_by(id, "was started with its workflow id"));
                }
                let earliest = delay.map(|delay| self.context.now + delay.0);
                let tick = |cron: &stepwell_model::Cron| {
                    cron.after(earliest.unwrap_or(self.context.now)).unwrap_or(Timestamp::MAX)
                };
                let not_before = options.cron.as_deref().map(tick).or(earliest);
                let mut parameters = StartParameters {
                    given_options: options.lasting(&Default::default()),
                    not_before,
                    parent: cause.parent,
                    queue_keys: keys,
                    test,
                    ancestry: cause.ancestry.clone(),
                    ..StartParameters::default()
                };
                if let Some(takeover) = &cause.takes_over {
                    parameters.previous_run = Some(takeover.inheritance.from);
                    parameters.inherits = Some(takeover.inheritance.clone());
                    parameters.has_continued = takeover.has_continued;
                    // The signals that the earlier child left unread have been passed on or are dead letters.
                    parameters.inherited_signals.which = stepwell_model::WhichSignals::Read;
                }
                let acceptance = Acceptance {
                    organization: cause.organization.clone(),
                    version: self
                        .current_version(&cause.organization, &workflow, test)
                        .expect("it was planned")
                        .id
                        .clone(),
                    workflow,
                    workflow_id,
                    origin: cause.origin,
                    origin_ref: cause.origin_ref.clone(),
                    source: RunInput {
                        input: input.value,
                        trigger: cause.trigger.clone(),
                        seed: (self.context.random)(),
                    },
                    trace: cause.trace,
                    parameters: None,
                };
                self.accept(id, acceptance, parameters, memo);
                IdempotencyRecord::of(id, true)
            }
        };
        if let Some(mut signal) = signal {
            if let Some(start) = &mut signal.start {
                start.was_input = idempotency_record.created;
            }
            self.deliver(idempotency_record.runs[0], InboxMessage::Signal(signal));
        }
        idempotency_record
    }

    /// Writes the first events of a new run, after adding what its version declares to the start parameters.
    pub(crate) fn accept(
        &mut self,
        id: RunId,
        mut acceptance: Acceptance,
        mut parameters: StartParameters,
        memo: Memo,
    ) {
        self.use_version(&acceptance);
        self.adopt_unread_signals(&acceptance, &mut parameters);
        let version = self.state.catalog.version(&acceptance.organization, &acceptance.workflow, &acceptance.version);
        let declared = &version.expect("a run begins on a known version").definition;
        parameters.options = parameters.given_options.lasting(&declared.options);
        parameters.listens = declared.listens;
        parameters.plan = self.organization_plan(&acceptance.organization);
        if declared.is_flow {
            parameters.options.active_timeout =
                parameters.options.active_timeout.map(|span| Span(span.0.min(FLOW_ACTIVE_MAX)));
        }
        let workflow = if parameters.test {
            self.state.catalog.workflow(&acceptance.organization, &acceptance.workflow)
        } else {
            None
        };
        let pins = workflow.map(|workflow| workflow.pins.clone()).filter(|pins| !pins.is_empty());
        let is_due = parameters.not_before.is_none();
        let continues = parameters.continues;
        acceptance.parameters = (parameters != StartParameters::default()).then(|| Box::new(parameters));
        let kinds = [HistoryEventKind::Accepted(Box::new(acceptance))]
            .into_iter()
            .chain((!memo.is_empty()).then_some(HistoryEventKind::Memo(memo)))
            .chain(pins.map(HistoryEventKind::Pinned));
        self.emit(JournalEvent::Run {
            id,
            index: 0,
            events: kinds.map(|kind| HistoryEvent { at: self.context.now, kind }).collect(),
        });
        // The clock advances so that the runs which one decision starts stay in order.
        self.context.now.0 += 1;
        if is_due {
            self.enqueue(id, AdmissionState::default(), !continues);
            self.admit();
        }
    }

    /// Checks that the shard has capacity for a new run.
    pub(crate) fn check_room(&self, cause: &Cause) -> Result<(), Rejection> {
        let limit = self.context.limits.queued_runs;
        if self.state.counts().queued >= limit {
            return Err(overloaded(format!("maxQueuedRuns={limit} was reached: runs wait for executors")));
        }
        let parked = self.context.limits.parked_per_organization;
        if self.state.indexes.admission.waiting_in_organization(&cause.organization) >= parked {
            return Err(overloaded(format!("runsParkedPerOrg={parked} was reached by runs in lines")));
        }
        self.check_memory()?;
        // Delaying a child would only add to its parent's history.
        if self.context.delays_starts && cause.parent.is_none() { Err(Rejection::Later) } else { Ok(()) }
    }

    /// Refuses new input from outside while too much data waits for the store.
    pub(crate) fn check_memory(&self) -> Result<(), Rejection> {
        let limit = self.context.limits.unrecorded_bytes;
        if self.state.counts().unrecorded_bytes >= limit {
            return Err(overloaded(format!("maxUnrecordedBytes={limit} was reached: the store is behind")));
        }
        Ok(())
    }
}

pub(crate) fn overloaded(limit: String) -> Rejection {
    Refusal::new(Code::Overloaded, format!("limit {limit}; try again later")).into()
}

pub(crate) fn replaced_by(run: RunId, how: &str) -> Ending {
    Ending::Terminated(Box::new(Failure::new(Code::Terminated, "Terminated", format!("run {run} {how}"))))
}
