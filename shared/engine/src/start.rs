//! Starting one run of a named workflow.

use stepwell_model::command::{Start, Started};
use stepwell_model::{Acceptance, Code, Event, Fact, FactKind, Refusal, Run, RunId, Timestamp};

use crate::starts::Seen;
use crate::{Context, State};

pub(crate) fn decide(state: &State, start: Start, context: &Context, events: &mut Vec<Event>) -> Started {
    match state.starts.find(start.start_key.unwrap_or(start.run.into()), start.checked) {
        Seen::As(run) => return Started::Repeated(run),
        Seen::CannotTell => return Started::CheckStore,
        Seen::Never if state.runs.contains_key(&start.run) => return Started::Repeated(start.run),
        Seen::Never => {}
    }
    let Some(version) = state.catalog.published(&start.organization, &start.workflow) else {
        return Started::Refused(Refusal::no_such_workflow(&start.workflow));
    };
    if let Some(workflow_id) = &start.workflow_id
        && let Some(&open) = state.workflow_ids.get(&(start.organization.clone(), workflow_id.clone()))
    {
        let message = format!("run {open} has the workflow id {workflow_id:?} and is still open");
        return Started::Refused(Refusal { run: Some(open), ..Refusal::new(Code::WorkflowIdInUse, message) });
    }
    if let Some(refusal) = overload(state, context) {
        return Started::Refused(refusal);
    } else if context.holds_starts {
        return Started::Later;
    }
    let acceptance = Acceptance {
        organization: start.organization,
        workflow: start.workflow,
        version: version.id.clone(),
        workflow_id: start.workflow_id,
        origin: start.origin,
        origin_ref: start.origin_ref,
        input: start.input,
        trigger: None,
        seed: start.seed,
        start_key: start.start_key,
        trace: start.trace,
    };
    Started::Created(Box::new(state.explained(accept(start.run, acceptance, context.now, events))))
}

pub(crate) fn accept(id: RunId, acceptance: Acceptance, at: Timestamp, events: &mut Vec<Event>) -> Run {
    let fact = Fact { at, kind: FactKind::Accepted(Box::new(acceptance)) };
    let mut run = Run::begin(id, &fact).expect("the fact is an acceptance");
    run.apply(&fact);
    events.push(Event::Run { id, index: 0, facts: vec![fact] });
    run
}

/// Why no new run can be taken now, if so.
pub(crate) fn overload(state: &State, Context { limits, .. }: &Context) -> Option<Refusal> {
    let counts = state.counts();
    let message = if counts.queued >= limits.queued_runs {
        format!("limit maxQueuedRuns={} was reached: runs wait for executors; try again later", limits.queued_runs)
    } else if counts.unrecorded_bytes >= limits.unrecorded_bytes {
        format!(
            "limit maxUnrecordedBytes={} was reached: the store is behind; try again later",
            limits.unrecorded_bytes
        )
    } else {
        return None;
    };
    Some(Refusal::new(Code::Overloaded, message))
}
