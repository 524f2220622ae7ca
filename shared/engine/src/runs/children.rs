//! Starts child runs, and reports how a run ended to the steps that await it.

use stepwell_model::{
    Answer, Awaited, Awaiter, Code, DerivedRuns, Digest, EffectsReport, Ending, Failure, HistoryEventKind,
    IdempotencyRecord, Inheritance, LookupRequest, LookupResult, Outcome, Pending, Refusal, Rejection, ReusePolicy,
    Run, RunId, RunSummary, StartSpec, StepId, Value, label,
};

use crate::Decider;
use crate::actions::lookups::{found, look_up};
use crate::runs::child_effects::Repeat;
use crate::runs::start::{Cause, StartPlan};

const AWAITERS_MAX: usize = 10_000;

/// The parameters of a `step.call` or a `step.start`.
pub(crate) struct ChildRequest {
    pub launch: StartSpec,
    pub key: Option<Digest>,
    pub awaited: bool,
    pub repeats: Option<Box<Inheritance>>,
}

impl Decider<'_> {
    /// Starts or finds the child, and returns the step's answer. Returns `None` if the step must wait for the child.
    pub(crate) fn start_child(
        &mut self,
        parent: RunId,
        step: &StepId,
        ChildRequest { mut launch, key, awaited, repeats }: ChildRequest,
        mut cause: Cause,
    ) -> Result<Option<Answer>, Rejection> {
        let refuse = |message: &str| Err(Refusal::new(Code::InvalidRequest, message).into());
        let earlier = match key {
            Some(key) => self.earlier_idempotency_record(key, None, &cause.lookup_result)?,
            None => None,
        };
        let fingerprint = launch.fingerprint;
        if let Some(idempotency_record) = &earlier {
            idempotency_record.check_repeat(fingerprint)?;
        }
        let mut existing =
            earlier.and_then(|idempotency_record| idempotency_record.runs.first().copied()).map(|child| (child, false));
        let mut replaced = None;
        if existing.is_none()
            && let Some(inheritance) = repeats
        {
            match self.plan_repeat(*inheritance, &launch, &cause)? {
                Repeat::StartFresh => {}
                Repeat::Replace(child) => replaced = Some(child),
                Repeat::Await(child) => existing = Some((child, true)),
                Repeat::TakeOver(takeover) => {
                    // Like a reset, the new child continues work that already had the workflow id.
                    launch.options.reuse = Some(ReusePolicy::AllowDuplicate);
                    replaced = Some(takeover.inheritance.from);
                    cause.takes_over = Some(takeover);
                }
            }
        }
        let cause = &cause;
        let (mut child, own) = match existing {
            Some(existing) => existing,
            None if awaited && launch.options.cron.is_some() => {
                return refuse("a run with a cron never ends; use step.start");
            }
            None if matches!(self.plan_start(&launch, cause)?, StartPlan::NewRun { instead_of: Some(open), .. } if self.waits_for(open, parent)) =>
            {
                return refuse(
                    "the start would terminate the run that asks for it; use run.continueAsNew, or another id",
                );
            }
            None => {
                let idempotency_record =
                    IdempotencyRecord { fingerprint, ..self.launch(self.new_id(), launch, cause)? };
                if let Some(key) = key {
                    self.write_idempotency_record(key, &idempotency_record, false);
                }
                if idempotency_record.created
                    && let Some(replaced) = replaced
                {
                    self.record_derived_runs(
                        replaced,
                        DerivedRuns { reset: Some(idempotency_record.runs[0]), rerun: None },
                    );
                }
                (idempotency_record.runs[0], idempotency_record.created)
            }
        };
        if !awaited {
            return Ok(Some(Answer::Outcome(Ok(Some(Value::Inline(format!("\"{child}\"").into()))))));
        }
        let awaiter = Awaiter { run: parent, step: step.clone() };
        loop {
            let RunSummary { ending, next, effects, .. } = self.run_summary(child, &cause.lookup_result)?;
            let Some(ending) = ending else { break };
            match next {
                Some(next) if successor_takes_over(&ending) => child = next,
                _ => {
                    self.report_effects(&awaiter, child, own, effects);
                    return Ok(Some(Answer::Outcome(outcome(child, &ending))));
                }
            }
        }
        if !own && self.waits_for(child, parent) {
            return refuse(&format!("run {child} is this run or waits for it, so the wait could never end"));
        } else if self.run(child).state().awaiters.len() >= AWAITERS_MAX {
            return refuse(&format!("limit awaitersPerRun={AWAITERS_MAX} was reached by run {child}"));
        }
        self.await_run(awaiter, child, own);
        Ok(None)
    }

    /// Returns a run's summary from the scheduler's memory, or else asks for a lookup of the stored record.
    pub(crate) fn run_summary(&self, id: RunId, lookup_result: &LookupResult) -> Result<RunSummary, Rejection> {
        if let Some(run) = self.state.run(id) {
            return Ok(run.summary());
        }
        // A lookup result can predate the expiry of a run, whose output is then about to be deleted.
        let is_retained = |run: &RunSummary| self.context.limits.retention.retains_run(run.ended_at, self.context.now);
        match found(&lookup_result.runs, &id).map(|run| run.clone().filter(is_retained)) {
            Some(Some(summary)) if summary.ending.is_some() => Ok(summary),
            Some(None) if self.state.idempotency_records.is_lookup_current(lookup_result.position) => {
                Err(Refusal::new(Code::RunNotFound, format!("the record of run {id} is gone")).into())
            }
            _ => Err(look_up(lookup_result, LookupRequest { runs: vec![id], ..LookupRequest::default() })),
        }
    }

    pub(crate) fn await_run(&mut self, awaiter: Awaiter, child: RunId, own: bool) {
        self.register_child(&awaiter, child, own, EffectsReport::default());
        self.append_history(child, [HistoryEventKind::AwaitedBy(awaiter)]);
    }

    pub(crate) fn register_child(&mut self, awaiter: &Awaiter, child: RunId, own: bool, report: EffectsReport) {
        let what = Awaited::Child { run: child, own, effects: Some(Box::new(report)) };
        self.register(awaiter.run, Pending { step: awaiter.step.clone(), until: None, what });
    }

    /// Returns whether `one` is `other`, or awaits it through any number of runs.
    fn waits_for(&self, one: RunId, other: RunId) -> bool {
        self.is_or_is_awaited_by(other, |run| run.id == one)
    }

    pub(crate) fn is_or_is_awaited_by(&self, id: RunId, predicate: impl Fn(&Run) -> bool) -> bool {
        let mut unvisited = vec![id];
        let mut seen = stepwell_ambient::HashSet::default();
        while let Some(id) = unvisited.pop() {
            let Some(run) = self.state.open_run(id) else { continue };
            if !seen.insert(id) {
                continue;
            }
            if predicate(run) {
                return true;
            }
            unvisited.extend(self.awaiters(run).map(|(awaiter, _)| awaiter.run));
        }
        false
    }

    /// Returns the steps that still await the run, each with whether that step started the run as its own child.
    pub(crate) fn awaiters<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = (Awaiter, bool)> + 'a {
        run.state().awaiters.iter().filter_map(|awaiter| {
            match self.state.open_run(awaiter.run)?.state().pending_for(&awaiter.step)?.what {
                Awaited::Child { own, .. } => Some((awaiter.clone(), own)),
                _ => None,
            }
        })
    }
}

/// Returns the runs that `parent` started and still awaits.
pub(crate) fn own_children(parent: &Run) -> Vec<RunId> {
    let children = parent.state().pending.iter().filter_map(|pending| match pending.what {
        Awaited::Child { run, own: true, .. } => Some(run),
        _ => None,
    });
    children.collect()
}

/// Returns whether the successor of a run with this ending does the same work, and so is awaited instead.
pub(crate) fn successor_takes_over(ending: &Ending) -> bool {
    !matches!(ending, Ending::Completed(_))
}

pub(crate) fn outcome(child: RunId, ending: &Ending) -> Outcome {
    let Some(cause) = ending.error() else {
        return Ok(if let Ending::Completed(output) = ending { output.clone() } else { None });
    };
    let status = label(ending.status());
    let message = format!("run {child} ended as {status}: {}", cause.message);
    let properties =
        serde_json::json!({ "runId": child, "status": status, "code": cause.code, "errorName": cause.name });
    // A code that says the outcome is unknown must reach every ancestor, so that none is retried automatically.
    let code = if cause.code.may_leave_unrecorded_effect() { cause.code } else { Code::ChildFailed };
    let failure = Failure::new(code, "ChildFailedError", message).with_causes_of(cause);
    Err(Box::new(failure.with_details(None, Some(properties.to_string()))))
}
