//! Decides which of the triggers on a topic fire, and starts or signals their runs.

use stepwell_model::{
    Code, Document, IdempotencyRecord, LookupRequest, Name, PassedOn, Refusal, Rejection, RunId, Signal, SignalStart,
    StartSpec, Timestamp, Value, Version,
};

use crate::Decider;
use crate::actions::checks::check_input;
use crate::runs::start::{Cause, StartPlan};

/// A trigger rule that has matched an event, with the start or the signal that follows from it.
pub(crate) struct Firing {
    pub launch: StartSpec,
    /// Whether the rule may start a run. If not, it only signals an open run.
    starts: bool,
    /// The id for the new run, if it has already been chosen.
    pub id: Option<RunId>,
}

#[derive(Default)]
pub(crate) struct Firings {
    pub list: Vec<Firing>,
    /// Whether the filters of some workflow rejected the event.
    pub filtered: bool,
}

/// The result of delivering an event.
#[derive(Default)]
pub(crate) struct DeliveryResult {
    pub idempotency_record: IdempotencyRecord,
    /// Whether the event started a run or was delivered as a signal.
    pub delivered: bool,
    /// The time under which the event is retained, if a run may still look back on it.
    pub retained_at: Option<Timestamp>,
    pub filtered: bool,
    /// The refusals, each with the workflow that refused the event.
    pub refusals: Vec<(Name, Refusal)>,
}

/// Returns the successful results, or else all their lookup requests merged, so that the sender is asked only once.
/// Other rejections are dropped.
fn merge_lookups<T>(results: impl Iterator<Item = Result<T, Rejection>>) -> Result<Vec<T>, Rejection> {
    let mut request = None::<LookupRequest>;
    let mut values = Vec::new();
    for result in results {
        match result {
            Ok(value) => values.push(value),
            Err(Rejection::LookUp(more)) => request = Some(request.unwrap_or_default().and(more)),
            Err(_) => {}
        }
    }
    request.map_or(Ok(values), |request| Err(Rejection::LookUp(request)))
}

impl Decider<'_> {
    /// Returns the triggers that fire, first for published versions and then for listening drafts. `may_fire` selects
    /// workflows by name.
    pub(crate) fn firings(
        &self,
        topic: &Name,
        body: &Document,
        cause: &Cause,
        may_fire: impl Fn(&Name) -> bool,
    ) -> Result<Firings, Rejection> {
        let catalog = &self.state.catalog;
        let organization = &cause.organization;
        let published =
            catalog.listeners(organization, topic).filter_map(|(_, workflow)| Some((workflow.triggered()?, None)));
        let drafts = (catalog.testing(organization))
            .filter_map(|workflow| Some((workflow.draft(), Some(workflow.listening(self.context.now)?.run_id))))
            .filter(|(draft, _)| crate::catalog::topics_of(draft).any(|other| other == topic));
        let versions = published.chain(drafts).filter(|(version, _)| may_fire(&version.definition.name));
        let all = merge_lookups(versions.map(|(version, id)| firing(version, id, topic, body, cause)))?;
        Ok(Firings { filtered: all.iter().any(Option::is_none), list: all.into_iter().flatten().collect() })
    }

    /// Checks that [`Self::fire_all`] will have all the lookup results and the capacity that it needs.
    pub(crate) fn prepare_firings(&self, firings: &Firings, cause: &Cause) -> Result<(), Rejection> {
        let plans = merge_lookups(firings.list.iter().map(|firing| self.plan_firing(firing, cause)))?;
        let starts_a_run = plans.iter().any(|plan| matches!(plan, StartPlan::NewRun { .. }));
        if starts_a_run { self.check_room(cause) } else { self.check_memory() }
    }

    pub(crate) fn fire_all(&mut self, Firings { list, filtered }: Firings, cause: &Cause) -> DeliveryResult {
        let mut delivery = DeliveryResult { filtered, ..DeliveryResult::default() };
        for firing in list {
            // The firing is planned again, because two of the workflows may share a workflow id.
            let plan = self.plan_firing(&firing, cause);
            let Firing { launch, id, .. } = firing;
            match plan {
                Ok(plan) => {
                    if launch.test {
                        self.set_controls(&cause.organization, &launch.workflow, |controls| controls.listening = None);
                    }
                    if launch.signal.is_some() || matches!(plan, StartPlan::NewRun { .. }) {
                        delivery.delivered = true;
                    }
                    let id = id.unwrap_or_else(|| self.new_id());
                    let IdempotencyRecord { runs, created, .. } = self.execute_plan(id, plan, launch, cause);
                    delivery.idempotency_record.runs.extend(runs);
                    if created {
                        delivery.idempotency_record.created = true;
                    }
                }
                Err(Rejection::Refused(_)) if delivery.refusals.iter().any(|(other, _)| *other == launch.workflow) => {}
                Err(Rejection::Refused(refusal)) => delivery.refusals.push((launch.workflow, refusal)),
                Err(other) => unreachable!("{other:?} was ruled out before anything was done"),
            }
        }
        delivery
    }

    /// Fires the trigger of one workflow, and returns a refusal to the caller instead of storing a dead letter. `id` is
    /// the id for the production run, if one starts.
    pub(crate) fn fire_one(
        &mut self,
        id: RunId,
        (topic, workflow): (&Name, &Name),
        body: &Document,
        cause: &Cause,
    ) -> Result<IdempotencyRecord, Rejection> {
        let mut firings = self.firings(topic, body, cause, |name| name == workflow)?;
        match firings.list.first_mut() {
            Some(first) => {
                first.id.get_or_insert(id);
                self.plan_firing(first, cause)?;
            }
            None if firings.filtered => {}
            None => {
                let message = format!("{workflow:?} is off, or its published version has no such trigger");
                return Err(Refusal::new(Code::WorkflowOff, message).into());
            }
        }
        self.prepare_firings(&firings, cause)?;
        Ok(self.fire_all(firings, cause).idempotency_record)
    }

    fn plan_firing(&self, Firing { launch, starts, .. }: &Firing, cause: &Cause) -> Result<StartPlan, Rejection> {
        if *starts {
            return self.plan_start(launch, cause);
        }
        let declared =
            self.current_version(&cause.organization, &launch.workflow, false)?.definition.workflow_id.as_ref();
        let id = declared.expect("a workflow with such a trigger declares its id").render(&launch.input);
        let id = id.map_err(|why| Refusal::new(Code::InvalidRequest, why))?;
        let none = || Refusal::new(Code::RunNotFound, format!("no open run has the workflow id {id:?}"));
        self.plan_to_use(self.open_with_id(&cause.organization, &id).ok_or_else(none)?, launch)
    }
}

/// Returns the firing of the first rule that accepts the event. `test_run` is set for a draft, whose rules only ever
/// start a run.
fn firing(
    version: &Version,
    test_run: Option<RunId>,
    topic: &Name,
    body: &Document,
    cause: &Cause,
) -> Result<Option<Firing>, Rejection> {
    let test = test_run.is_some();
    for rule in version.definition.triggers.iter().filter(|rule| rule.event == *topic) {
        let starts = rule.start || rule.signal.is_none();
        let check_result = rule.filter.as_ref().map(|filter| check_input(filter, &body.value, cause)).transpose()?;
        if (starts || !test) && check_result.is_none_or(|check_result| check_result.is_ok()) {
            let start = rule.start.then(|| {
                Box::new(SignalStart {
                    workflow: version.definition.name.clone(),
                    event: topic.clone(),
                    trigger: cause.trigger.clone().unwrap_or_else(Value::null),
                    was_input: false,
                    passed_on: PassedOn::Never,
                })
            });
            let signal = rule.signal.clone().map(|name| Signal { name, body: body.value.clone(), start });
            let mut launch =
                StartSpec { signal, test, ..StartSpec::new(version.definition.name.clone(), body.clone()) };
            launch.options.conflict = test.then_some(stepwell_model::ConflictPolicy::TerminateExisting);
            return Ok(Some(Firing { launch, starts, id: test_run }));
        }
    }
    Ok(None)
}
