//! Tests of tasks, in every mode of continuing from one claim to the next.

use serde_json::json;
use stepwell_model::messages::*;

use super::*;

impl World {
    fn take(&mut self, count: usize) -> Vec<TakenTask> {
        self.take_as(Digest::random(), count)
    }

    fn take_as(&mut self, poll: Digest, count: usize) -> Vec<TakenTask> {
        self.send(TakeTasks { organization: DEFAULT_ORGANIZATION, queue: "q".into(), worker: "w1".into(), poll, count })
            .tasks
    }

    fn report_task(&mut self, task: &TakenTask, report: TaskReport) -> Result<bool, Code> {
        let answer = self.send(ReportTask { organization: DEFAULT_ORGANIZATION, id: task.id, report });
        self.settle();
        answer.map_err(|refusal| refusal.code)
    }

    fn advance_seconds(&mut self, seconds: u64) {
        (Timestamp::now() + Duration::from_secs(seconds)).stop_clock();
        self.decide(|decider| decider.lose_silent_workers(Timestamp(0)));
        self.settle();
    }

    fn code(&self, run: RunId) -> Option<Code> {
        self.run(run).error().map(|error| error.code)
    }
}

fn completed(json: &'static str) -> TaskReport {
    TaskReport::Completed(Value::Inline(json.into()))
}

fn failed() -> TaskReport {
    TaskReport::Failed { error: Box::new(Failure::new(Code::StepFailed, "Error", "no")), retry: Retry::AsUsual }
}

#[test]
fn a_retry_has_the_same_key_and_the_last_progress() {
    in_every_mode("return step.task('t', { queue: 'q', input: [1], retries: 1 })", |world, run| {
        let first = world.take(9).remove(0);
        assert_eq!(world.report_task(&first, TaskReport::Heartbeat(Some("7".into()))), Ok(false));
        world.report_task(&first, failed()).unwrap();
        assert_eq!(world.take(9), []);
        world.advance_seconds(11);
        let second = world.take(9).remove(0);
        let [before, after] = [&first, &second].map(|task| task.spec.clone().unwrap());
        assert_eq!(*after, TaskSpec { attempt: 2, progress: Some("7".into()), ..*before });
        assert_eq!(world.report_task(&first, completed("1")), Err(Code::LeaseExpired));
        world.report_task(&second, failed()).unwrap();
        assert_eq!(world.code(run), Some(Code::StepFailed));
    });
}

#[test]
fn silence_leaves_the_outcome_unknown_unless_the_task_is_idempotent() {
    in_every_mode("await step.task('t', { queue: 'q' })", |world, run| {
        // Time in the queue does not count, and a heartbeat restarts the heartbeat timeout.
        world.advance_seconds(3600);
        let task = world.take(1).remove(0);
        for _ in 0..2 {
            world.advance_seconds(29);
            assert_eq!(world.report_task(&task, TaskReport::Heartbeat(None)), Ok(false));
        }
        world.advance_seconds(31);
        assert_eq!(
            (world.code(run), world.report_task(&task, completed("1"))),
            (Some(Code::OutcomeUnknown), Err(Code::LeaseExpired))
        );
    });
    in_every_mode("await step.task('t', { queue: 'q', idempotent: true, retries: 0 })", |world, run| {
        for attempt in 1..=3 {
            assert_eq!(world.take(9).remove(0).spec.unwrap().attempt, attempt);
            world.advance_seconds(31);
        }
        assert_eq!(world.code(run), Some(Code::WorkerStopped));
    });
}

#[test]
fn an_attempt_ends_at_its_timeout_although_its_worker_is_not_silent() {
    for (idempotent, code) in [(false, Code::OutcomeUnknown), (true, Code::StepTimeout)] {
        let body =
            format!("await step.task('t', {{ queue: 'q', timeout: '20s', retries: 0, idempotent: {idempotent} }})");
        in_every_mode(&body, |world, run| {
            world.take(1);
            world.advance_seconds(21);
            assert_eq!(world.code(run), Some(code));
        });
    }
}

#[test]
fn a_cancel_withdraws_a_waiting_task_and_waits_for_a_taken_one() {
    let body =
        "const task = (name) => step.task(name, { queue: 'q', undo: (result) => post(`undo-${name}-${result}`) });
                await Promise.all([task('a'), task('b'), task('c')])";
    in_every_mode(body, |world, run| {
        let [a, b] = world.take(2).try_into().unwrap();
        world.control(run, Control::Cancel);
        assert_eq!((world.take(9), world.report_task(&a, TaskReport::Heartbeat(None))), (vec![], Ok(true)));
        world.report_task(&a, completed("1")).unwrap();
        assert!(world.run(run).is_open() && world.paths().is_empty());
        world.report_task(&b, failed()).unwrap();
        world.advance_seconds(3600);
        assert_eq!(
            (world.run(run).status(), world.paths(), world.take(9)),
            (Status::Cancelled, "undo-a-1".into(), vec![])
        );
    });
}

#[test]
fn a_repeated_poll_gets_its_own_tasks_and_a_released_one_goes_to_the_next() {
    in_every_mode("return Promise.all([1, 2].map((input) => step.task('t', { queue: 'q', input })))", |world, run| {
        let poll = Digest::random();
        let taken = world.take_as(poll, 1);
        assert_eq!([world.take_as(poll, 9), world.take_as(poll, 0)], [taken.clone(), taken.clone()]);
        world.report_task(&taken[0], TaskReport::Released).unwrap();
        assert_eq!(
            (world.take_as(poll, 9), world.report_task(&taken[0], completed("0"))),
            (vec![], Err(Code::LeaseExpired))
        );
        for task in world.take(9) {
            let spec = task.spec.clone().unwrap();
            assert_eq!(spec.attempt, 1);
            world.report_task(&task, TaskReport::Completed(spec.input)).unwrap();
        }
        assert_eq!(world.output(run), json!([1, 2]));
    });
}

#[test]
fn a_paused_run_keeps_its_task_back_and_an_ended_one_withdraws_it() {
    in_every_mode(
        "await Promise.all([step.task('t', { queue: 'q' }), step.task('t', { queue: 'q' })])",
        |world, run| {
            world.control(run, Control::Pause);
            assert_eq!(world.take(9), []);
            world.control(run, Control::Resume);
            let task = world.take(1).remove(0);
            world.control(run, Control::Terminate);
            assert_eq!((world.take(9), world.report_task(&task, completed("1"))), (vec![], Err(Code::LeaseExpired)));
        },
    );
}

#[test]
fn a_flow_has_tasks() {
    let text =
        "steps: [{ id: t, task: { queue: q, name: resize, input: { n: '${{ input }}' } } }]\noutput: ${{ steps.t }}";
    with_project(
        r#"{"input": 5}"#,
        |world| world.deploy_file("w.flow.yaml", text),
        |world, run| {
            let task = world.take(9).remove(0);
            assert_eq!(task.step.name, "resize");
            world.report_task(&task, TaskReport::Completed(task.spec.clone().unwrap().input)).unwrap();
            assert_eq!(world.output(run), json!({ "n": 5 }));
        },
    );
}
