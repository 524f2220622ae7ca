//! Runs that a step starts, and telling the steps that await a run how it ended.

use stepwell_model::action::{NotDone, Standing, Wanted};
use stepwell_model::{
    Answer, Awaited, Awaiter, Code, Digest, Ending, FactKind, Failure, Launch, Outcome, Pending, Receipt, Refusal, Run,
    RunId, StepId, Value, label,
};

use crate::Decider;
use crate::act::{found, look_up};
use crate::start::{Cause, Plan};

const AWAITERS_MAX: usize = 10_000;

impl Decider<'_> {
    /// Gives no answer while the child is awaited.
    pub(crate) fn start_child(
        &mut self,
        parent: RunId,
        step: &StepId,
        launch: Launch,
        key: Option<Digest>,
        awaited: bool,
        cause: &Cause,
    ) -> Result<Option<Answer>, NotDone> {
        let refuse = |message: &str| Err(Refusal::new(Code::InvalidRequest, message).into());
        let earlier = key.map(|key| self.earlier_receipt(key, None, &cause.evidence)).transpose()?.flatten();
        let fingerprint = launch.fingerprint;
        if let Some(receipt) = &earlier {
            receipt.check_repeat(fingerprint)?;
        }
        let (mut child, own) = match earlier.and_then(|receipt| receipt.runs.first().copied()) {
            Some(child) => (child, false),
            None if awaited && launch.options.cron.is_some() => {
                return refuse("a run with a cron never ends; use step.start");
            }
            None if matches!(self.plan(&launch, cause)?, Plan::Begin { instead_of: Some(open), .. } if self.waits_for(open, parent)) =>
            {
                return refuse(
                    "the start would terminate the run that asks for it; use run.continueAsNew, or another id",
                );
            }
            None => {
                let receipt = Receipt { fingerprint, ..self.launch(self.new_id(), launch, cause)? };
                key.inspect(|key| self.leave_receipt(*key, &receipt, false));
                (receipt.runs[0], receipt.created)
            }
        };
        if !awaited {
            return Ok(Some(Answer::Outcome(Ok(Some(Value::Inline(format!("\"{child}\"").into()))))));
        }
        loop {
            // Evidence can be older than the expiry of a run, whose output is then about to be deleted.
            let is_kept = |run: &Standing| self.context.limits.retention.keeps_run(run.ended_at, self.context.now);
            let stored = found(&cause.evidence.runs, &child).map(|run| run.clone().filter(is_kept));
            match self.state.run(child).map(|run| Some(run.standing())).or(stored) {
                Some(Some(Standing { ending: Some(ending), next, .. })) => match next.filter(|_| hands_on(&ending)) {
                    Some(next) => child = next,
                    None => return Ok(Some(Answer::Outcome(outcome(child, &ending)))),
                },
                _ if self.state.run(child).is_some() => break,
                Some(None) if self.state.receipts.follows_on(cause.evidence.checked) => {
                    Err(Refusal::new(Code::RunNotFound, format!("the record of run {child} is gone")))?
                }
                _ => return Err(look_up(&cause.evidence, Wanted { runs: vec![child], ..Wanted::default() })),
            }
        }
        if !own && self.waits_for(child, parent) {
            return refuse(&format!("run {child} is this run or waits for it, so the wait could never end"));
        } else if self.run(child).ties().awaiters.len() >= AWAITERS_MAX {
            return refuse(&format!("limit awaitersPerRun={AWAITERS_MAX} was reached by run {child}"));
        }
        self.await_run(Awaiter { run: parent, step: step.clone() }, child, own);
        Ok(None)
    }

    pub(crate) fn await_run(&mut self, awaiter: Awaiter, child: RunId, own: bool) {
        let pending = Pending { step: awaiter.step.clone(), until: None, what: Awaited::Child { run: child, own } };
        self.register(awaiter.run, pending);
        self.note(child, [FactKind::AwaitedBy(awaiter)]);
    }

    /// Whether `one` is `other`, or awaits it through any number of runs.
    fn waits_for(&self, one: RunId, other: RunId) -> bool {
        self.is_or_is_awaited_by(other, |run| run.id == one)
    }

    pub(crate) fn is_or_is_awaited_by(&self, id: RunId, is_it: impl Fn(&Run) -> bool) -> bool {
        let (mut left, mut seen) = (vec![id], stepwell_ambient::HashSet::default());
        while let Some(id) = left.pop() {
            let Some(run) = self.state.open_run(id).filter(|_| seen.insert(id)) else { continue };
            if is_it(run) {
                return true;
            }
            left.extend(self.awaiters(run).map(|(awaiter, _)| awaiter.run));
        }
        false
    }

    /// Those that still wait, each with whether the run is its own child.
    pub(crate) fn awaiters<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = (Awaiter, bool)> + 'a {
        run.ties().awaiters.iter().filter_map(|awaiter| {
            match self.state.open_run(awaiter.run)?.ties().pending_for(&awaiter.step)?.what {
                Awaited::Child { own, .. } => Some((awaiter.clone(), own)),
                _ => None,
            }
        })
    }
}

/// The awaited runs that `parent` began.
pub(crate) fn own_children(parent: &Run) -> Vec<RunId> {
    let children = parent.ties().pending.iter().filter_map(|pending| match pending.what {
        Awaited::Child { run, own: true } => Some(run),
        _ => None,
    });
    children.collect()
}

/// Whether a run that follows such an ending does the same piece of work, and so is awaited in its place.
pub(crate) fn hands_on(ending: &Ending) -> bool {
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
    // It must stay known all the way up, so that no parent is retried by itself.
    let code = if cause.code.leaves_doubt() { cause.code } else { Code::ChildFailed };
    let failure = Failure::new(code, "ChildFailedError", message).with_causes_of(cause);
    Err(Box::new(failure.with_details(None, Some(properties.to_string()))))
}
