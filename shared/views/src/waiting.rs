//! The sentence that says what a run is waiting for. The CLI and the console both show it as the API sends it.
//!
//! Names and times are quoted unchanged. Masking can then find a secret in a name, and the console can find a time and
//! show it in the reader's time zone.

use stepwell_model::{Status, TaskState, Timestamp, WaitingFor, WaitingOn};

use crate::{Extensible, RunView};

/// Returns `None` for a run that is executing or has ended.
pub(crate) fn reason(run: &RunView) -> Option<String> {
    if run.finished_at.is_some() {
        return None;
    }
    let mut reason = blocked_reason(run).or_else(|| step_reason(run));
    if reason.is_none() && run.status == Status::Queued {
        reason = Some("waits for a free executor".to_owned());
    }
    if run.cancel_requested != Some(true) {
        return reason;
    }
    match reason {
        Some(reason) => Some(format!("asked to cancel; {reason}")),
        None => Some("asked to cancel".to_owned()),
    }
}

/// Returns what blocks the whole run from executing, regardless of what its steps wait for.
fn blocked_reason(run: &RunView) -> Option<String> {
    if run.status == Status::Paused {
        return Some("waits until someone resumes it".to_owned());
    }
    let waiting_for = run.waiting_for.as_ref()?.known()?;
    let workflow = &run.workflow;
    let position = run.line_position.map_or("in line".to_owned(), |position| format!("number {position} in line"));
    let limit = run.waiting_limit.unwrap_or_default();
    let key = run.waiting_key.as_ref().map(|key| format!(" for {key}")).unwrap_or_default();
    Some(match waiting_for {
        WaitingFor::Paused => "its workflow is paused until someone resumes it".to_owned(),
        WaitingFor::Workflow => format!("{position}: {workflow} allows {limit} at once{key}"),
        WaitingFor::Organization => format!("{position}: the organization allows {limit} at once"),
        WaitingFor::Throttle => format!("{position}: the starts of {workflow} are throttled{key}"),
        WaitingFor::Delay => match run.scheduled_at {
            Some(at) if run.attempt > 1 => format!("attempt {} begins at {at}", run.attempt),
            Some(at) if run.cron.is_some() => format!("waits for its cron tick at {at}"),
            Some(at) => format!("its start is delayed until {at}"),
            None => "its start is delayed".to_owned(),
        },
    })
}

fn step_reason(run: &RunView) -> Option<String> {
    let step = run.waiting_step.as_ref()?;
    let waiting_on = run.waiting_on.as_ref()?;
    let wait = match &run.task {
        Some(task) if *waiting_on != WaitingOn::Release => task_wait(task, run.environment == "test"),
        _ => step_wait(waiting_on, run.sleeping_until),
    };
    Some(format!("{step} {wait}"))
}

fn task_wait(task: &TaskState, is_test: bool) -> String {
    let queue = &task.queue;
    match &task.worker {
        Some(worker) => format!("is with the worker {worker}"),
        None if task.queue_has_worker => format!("waits its turn in the queue {queue}"),
        None if is_test => format!("waits in the queue {queue}, which no worker polls with the environment \"test\""),
        None => format!("waits in the queue {queue}, which no worker polls"),
    }
}

/// Returns what a waiting step is doing, as a phrase that follows the step's name.
pub fn step_wait(waiting_on: &Extensible<WaitingOn>, until: Option<Timestamp>) -> String {
    let (what, when) = match waiting_on.known() {
        Some(WaitingOn::Release) => return "waits to be released, since the run was restored".to_owned(),
        Some(WaitingOn::Timer) => ("sleeps", "until"),
        Some(WaitingOn::Retry) => ("is tried again", "at"),
        Some(WaitingOn::Signal) => ("waits for a signal", "at most until"),
        Some(WaitingOn::Event) => ("waits for an event", "at most until"),
        Some(WaitingOn::Run) => ("waits for a child run", "at most until"),
        Some(WaitingOn::Task) => ("waits for a worker", "at most until"),
        Some(WaitingOn::Person) => ("waits for a person's approval", "at most until"),
        None => ("waits", "at most until"),
    };
    match until {
        Some(until) => format!("{what} {when} {until}"),
        None => what.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const TIME: &str = "2030-01-31T09:00:00.000Z";

    /// Returns a queued run with the given fields changed.
    fn run_with(changes: &Value) -> RunView<'static> {
        let id = "01b8b1c2-7e10-7c3a-9d52-6f0a4e8b2c11";
        let mut run = json!({
            "id": id, "firstRunId": id, "originalRunId": id, "workflow": "w", "version": "v", "status": "queued",
            "state": "queued", "environment": "production", "origin": "api", "originRef": "ada", "attempt": 1,
            "restarts": 0, "historyLength": 1, "historyBytes": 1, "startedAt": TIME, "scheduledAt": TIME,
            "timing": { "stepsMs": 0, "waitsMs": 0, "startupMs": 0, "inLineMs": 0 },
        });
        run.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        serde_json::from_str(&run.to_string()).unwrap()
    }

    #[test]
    fn every_kind_of_wait_has_a_reason() {
        let in_step = |on: &str| json!({ "waitingStep": "s", "waitingOn": on, "sleepingUntil": TIME });
        let in_task = |on: &str, task: Value| json!({ "waitingStep": "s", "waitingOn": on, "task": task });
        let unserved = json!({ "queue": "q", "queueHasWorker": false });
        for (fields, expected) in [
            (json!({}), "waits for a free executor"),
            (json!({ "status": "running" }), ""),
            (json!({ "status": "cancelled", "cancelRequested": true, "finishedAt": TIME }), ""),
            (json!({ "status": "running", "cancelRequested": true }), "asked to cancel"),
            (json!({ "cancelRequested": true }), "asked to cancel; waits for a free executor"),
            (json!({ "waitingFor": "paused" }), "its workflow is paused until someone resumes it"),
            (json!({ "status": "paused", "waitingStep": "s", "waitingOn": "timer" }), "waits until someone resumes it"),
            (
                json!({ "waitingFor": "workflow", "waitingLimit": 5, "linePosition": 3, "waitingKey": "k" }),
                "number 3 in line: w allows 5 at once for k",
            ),
            (json!({ "waitingFor": "throttle", "linePosition": 1 }), "number 1 in line: the starts of w are throttled"),
            (json!({ "waitingFor": "delay" }), "its start is delayed until TIME"),
            (json!({ "waitingFor": "delay", "cron": "* * * * *" }), "waits for its cron tick at TIME"),
            (json!({ "waitingFor": "delay", "cron": "* * * * *", "attempt": 2 }), "attempt 2 begins at TIME"),
            (in_step("timer"), "s sleeps until TIME"),
            (in_step("retry"), "s is tried again at TIME"),
            (in_step("event"), "s waits for an event at most until TIME"),
            (in_task("task", unserved.clone()), "s waits in the queue q, which no worker polls"),
            (in_task("task", json!({ "queue": "q", "queueHasWorker": true })), "s waits its turn in the queue q"),
            (in_task("release", unserved), "s waits to be released, since the run was restored"),
        ] {
            assert_eq!(reason(&run_with(&fields)).unwrap_or_default(), expected.replace("TIME", TIME), "{fields}");
        }
    }
}
