//! Puts runs into the admission queues that apply to them, and admits them when there is room.

use stepwell_model::{
    AdmissionGate, BlockedReason, Code, Definition, Document, HistoryEvent, HistoryEventKind, JournalEvent, Name,
    Phase, QueueKeys, Refusal, Rejection, Run, RunId, Template, Timestamp, WaitingFor, WhenFull,
};

use crate::admission::queues::{AdmissionQueueId, AdmissionState};
use crate::admission::rate_limits::throttle_key;
use crate::runs::start::Cause;
use crate::{Decider, State};

impl State {
    /// Returns the published definition. Limits come from it, so that a deploy also changes them for queued runs.
    fn declared(&self, organization: &str, workflow: &str) -> Option<&Definition> {
        self.catalog.published(organization, workflow).map(|version| &version.definition)
    }

    pub(crate) fn limit(
        &self,
        AdmissionQueueId { organization, workflow, gate, .. }: &AdmissionQueueId,
    ) -> Option<u32> {
        let limit = match gate {
            AdmissionGate::Workflow => self.declared(organization, workflow)?.concurrency.as_ref()?.limit,
            AdmissionGate::Throttle => self.declared(organization, workflow)?.throttle.as_ref()?.limit,
            AdmissionGate::Paused => return None,
            AdmissionGate::Organization => self.organizations.get(organization).concurrency?,
        };
        Some(limit.get())
    }

    /// Returns the first gate after `passed` that applies to the run.
    fn next_gate(&self, run: &Run, passed: Option<AdmissionGate>) -> Option<AdmissionGate> {
        let declared = self.declared(&run.organization, &run.workflow)?;
        let paused = self.catalog.is_paused(&run.organization, &run.workflow);
        if run.parameters().queue_keys.skips_queues {
            let applies = paused && !run.is_test() && Some(AdmissionGate::Paused) > passed;
            return applies.then_some(AdmissionGate::Paused);
        }
        let gates = [
            (
                AdmissionGate::Workflow,
                (paused || declared.concurrency.is_some()) && !run.parameters().queue_keys.exempt,
            ),
            (AdmissionGate::Throttle, declared.throttle.is_some()),
            (AdmissionGate::Paused, paused),
            (AdmissionGate::Organization, self.organizations.get(&run.organization).concurrency.is_some()),
        ];
        gates.into_iter().find(|(gate, applies)| *applies && Some(*gate) > passed).map(|(gate, _)| gate)
    }

    /// Returns the earliest time at which a run can leave the queue, or `None` if it must wait for more than time.
    fn opens_at(&self, queue: &AdmissionQueueId) -> Option<Timestamp> {
        match queue.gate {
            _ if self.catalog.is_paused(&queue.organization, &queue.workflow) => None,
            AdmissionGate::Throttle if self.limit(queue).is_some() => {
                Some(self.rate_limiters.next(throttle_key(queue)))
            }
            _ if self.limit(queue).is_some_and(|limit| self.indexes.admission.slots_taken(queue) >= limit) => None,
            _ => Some(Timestamp(0)),
        }
    }

    pub(crate) fn blocked_reason(&self, run: &Run) -> Option<BlockedReason> {
        let Some(gate) = AdmissionState::of(run).gate else {
            let reason = match run.phase {
                Phase::Delayed(_) => WaitingFor::Delay,
                Phase::Ready | Phase::Queued(_) if run.state().paused => WaitingFor::Paused,
                _ => return None,
            };
            return Some(BlockedReason { reason, limit: None, position: None });
        };
        let (reason, limit) = match gate {
            _ if self.catalog.is_paused(&run.organization, &run.workflow) => (WaitingFor::Paused, None),
            AdmissionGate::Throttle => (WaitingFor::Throttle, self.limit(&AdmissionQueueId::of(run, gate))),
            AdmissionGate::Organization => (WaitingFor::Organization, self.limit(&AdmissionQueueId::of(run, gate))),
            AdmissionGate::Workflow | AdmissionGate::Paused => {
                (WaitingFor::Workflow, self.limit(&AdmissionQueueId::of(run, gate)))
            }
        };
        Some(BlockedReason { reason, limit, position: Some(self.indexes.admission.position(run, gate)) })
    }
}

impl Decider<'_> {
    /// Puts a run that has just become ready into its first queue, if any applies. `before` is the admission state that
    /// the run had until now.
    pub(crate) fn enqueue(&mut self, id: RunId, before: AdmissionState, is_new: bool) {
        let passed = if is_new { None } else { Some(AdmissionGate::Throttle) };
        let gate = self.state.next_gate(self.run(id), passed);
        if let Some(gate) = gate.filter(|gate| *gate != AdmissionGate::Organization || !before.has_organization_slot) {
            self.append_admission_event(id, HistoryEventKind::Queued(gate));
        }
    }

    /// Appends an admission event to the history. Unlike [`Self::extend`], this never queues a run that becomes ready.
    fn append_admission_event(&mut self, id: RunId, kind: HistoryEventKind) {
        self.emit(JournalEvent::Run {
            id,
            index: self.run(id).length,
            events: vec![HistoryEvent { at: self.context.now, kind }],
        });
    }

    /// Moves runs out of every dirty queue that has room. Every decision ends with this, so between decisions no queue
    /// has room for its first run.
    pub(crate) fn admit(&mut self) {
        while let Some(queue) = self.state.indexes.admission.dirty.pop_first() {
            while let Some((id, opens_at)) = self.state.indexes.admission.first(&queue).zip(self.state.opens_at(&queue))
            {
                if opens_at > self.context.now {
                    self.state.indexes.admission.throttled.insert((opens_at, queue));
                    break;
                }
                let throttle = self
                    .state
                    .declared(&queue.organization, &queue.workflow)
                    .and_then(|declared| declared.throttle.as_ref());
                if queue.gate == AdmissionGate::Throttle
                    && let Some(throttle) = throttle
                {
                    let spacing = throttle.spacing();
                    self.reserve_rate_slot(throttle_key(&queue), spacing);
                }
                let next_gate = self.state.next_gate(self.run(id), Some(queue.gate));
                self.append_admission_event(id, next_gate.map_or(HistoryEventKind::Admitted, HistoryEventKind::Queued));
            }
        }
    }

    /// Queues runs again after a change of limits or a pause, so that the change applies at once to all runs that no
    /// executor holds.
    ///
    /// A run whose code has not started goes back to the first gate, if its workflow is in `tightened`.
    pub(crate) fn requeue(&mut self, organization: &Name, tightened: &[Name]) {
        let open_runs = self.state.indexes.organizations.get(organization).into_iter().flat_map(|open| &open.all);
        let moves = open_runs.filter_map(|cursor| {
            let run = self.run(cursor.id);
            let is_unstarted = run.claims == 0 && !run.parameters().continues && tightened.contains(&run.workflow);
            let gate = match run.phase {
                Phase::Ready | Phase::Queued(_) if is_unstarted => self.state.next_gate(run, None),
                Phase::Ready if run.state().paused => None,
                Phase::Ready | Phase::Queued(AdmissionGate::Organization) => {
                    self.state.next_gate(run, Some(AdmissionGate::Throttle))
                }
                _ => None,
            };
            gate.filter(|gate| run.phase != Phase::Queued(*gate)).map(|gate| (run.id, gate))
        });
        for (id, gate) in moves.collect::<Vec<_>>() {
            self.append_admission_event(id, HistoryEventKind::Queued(gate));
        }
        self.state.indexes.admission.mark_all_dirty(Some(organization));
    }

    pub(crate) fn render_queue_keys(
        &self,
        declared: &Definition,
        input: &Document,
        cause: &Cause,
    ) -> Result<QueueKeys, Refusal> {
        let render = |template: Option<&Template>| match template.map(|template| template.render(input)).transpose() {
            Ok(key) => Ok(Name::from(key.unwrap_or_default())),
            Err(why) => Err(Refusal::new(Code::InvalidRequest, why)),
        };
        let concurrency = render(declared.concurrency.as_ref().and_then(|limit| limit.key.as_ref()))?;
        let holds_the_slot = |run: &Run| {
            let keys = &run.parameters().queue_keys;
            run.workflow == declared.name && keys.concurrency == concurrency && !keys.skips_queues
        };
        let exempt = declared.concurrency.is_some()
            && cause.awaited_by.is_some_and(|parent| self.is_or_is_awaited_by(parent, holds_the_slot));
        Ok(QueueKeys {
            throttle: render(declared.throttle.as_ref().and_then(|limit| limit.key.as_ref()))?,
            concurrency,
            exempt,
            skips_queues: false,
        })
    }

    /// Refuses a run that would start now if its queues are full. `freed` is a run that will end to make way for it.
    pub(crate) fn check_queues(
        &self,
        workflow: &Name,
        keys: &QueueKeys,
        freed: Option<RunId>,
        cause: &Cause,
    ) -> Result<(), Rejection> {
        let organization = &cause.organization;
        let queues = &self.state.indexes.admission;
        let limits = self.context.limits;
        let queue = |gate, key| AdmissionQueueId::new(organization, workflow, gate, key);
        let refuse =
            |code, message: String| Err(Refusal::new(code, format!("limit {message}; try again later")).into());
        let limit = self.state.declared(organization, workflow).and_then(|declared| declared.concurrency.as_ref());
        if let Some(limit) =
            limit.filter(|limit| limit.when_full == WhenFull::Refuse && !keys.exempt).map(|limit| limit.limit.get())
        {
            let own = queue(AdmissionGate::Workflow, &keys.concurrency);
            let freed = freed.is_some_and(|run| AdmissionQueueId::of(self.run(run), AdmissionGate::Workflow) == own);
            if queues.slots_taken(&own) as usize + queues.length(&own) >= limit as usize + usize::from(freed) {
                return refuse(Code::ConcurrencyLimit, format!("concurrency={limit} of {workflow:?} was reached"));
            }
        }
        let waiting = queues.waiting_in_organization(organization);
        if waiting < limits.waiting_per_workflow.min(limits.waiting_per_organization)
            || cause.queues_when_full
            || keys.exempt
        {
            return Ok(());
        }
        if cause
            .awaited_by
            .is_some_and(|caller| self.may_close_cycle(caller, &queue(AdmissionGate::Workflow, &keys.concurrency)))
        {
            return Ok(());
        }
        let ahead = [
            queue(AdmissionGate::Workflow, &keys.concurrency),
            queue(AdmissionGate::Throttle, &keys.throttle),
            queue(AdmissionGate::Organization, workflow),
        ];
        let must_wait = ahead.iter().any(|queue| self.state.opens_at(queue).is_none_or(|at| at > self.context.now));
        if must_wait && queues.waiting_in_workflow(organization, workflow) >= limits.waiting_per_workflow {
            refuse(
                Code::RunsWaitingLimit,
                format!("runsWaitingPerWorkflow={} was reached by {workflow:?}", limits.waiting_per_workflow),
            )
        } else if must_wait && waiting >= limits.waiting_per_organization {
            refuse(Code::RunsWaitingLimit, format!("runsWaitingPerOrg={} was reached", limits.waiting_per_organization))
        } else {
            Ok(())
        }
    }
}
