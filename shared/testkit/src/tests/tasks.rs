//! Tasks, under every way of going on from claim to claim.

use serde_json::json;
use stepwell_model::task::*;

use super::*;

impl World {
    fn take(&mut self, count: usize) -> Vec<TakenTask> {
        self.take_as(Digest::random(), count)
    }

    fn take_as(&mut self, poll: Digest, count: usize) -> Vec<TakenTask> {
        self.send(TakeTasks { organization: DEFAULT_ORGANIZATION, queue: "q".into(), worker: "w1".into(), poll, count })
            .tasks
    }

    fn tell(&mut self, task: &TakenTask, report: TaskReport) -> Result<bool, Code> {
        let answer = self.send(ReportTask { organization: DEFAULT_ORGANIZATION, id: task.id, report });
        self.settle();
        answer.map_err(|refusal| refusal.code)
    }

    fn pass(&mut self, seconds: u64) {
        (Timestamp::now() + Duration::from_secs(seconds)).stop_clock();
        self.decide(|decider| decider.lose_silent_workers(Timestamp(0)));
        self.settle();
    }

    fn code(&self, run: RunId) -> Option<Code> {
        self.run(run).error().map(|error| error.code)
    }
}

fn gave(json: &'static str) -> TaskReport {
    TaskReport::Completed(Value::Inline(json.into()))
}

fn threw() -> TaskReport {
    TaskReport::Failed(Box::new(Failure::new(Code::StepFailed, "Error", "no")), Retry::AsUsual)
}

#[test]
fn a_retry_has_the_same_key_and_the_last_progress() {
    in_every_mode("return step.task('t', { queue: 'q', input: [1], retries: 1 })", |world, run| {
        let first = world.take(9).remove(0);
        assert_eq!(world.tell(&first, TaskReport::Heartbeat(Some("7".into()))), Ok(false));
        world.tell(&first, threw()).unwrap();
        assert_eq!(world.take(9), []);
        world.pass(11);
        let second = world.take(9).remove(0);
        let [before, after] = [&first, &second].map(|task| task.order.clone().unwrap());
        assert_eq!(*after, TaskOrder { attempt: 2, progress: Some("7".into()), ..*before });
        assert_eq!(world.tell(&first, gave("1")), Err(Code::LeaseExpired));
        world.tell(&second, threw()).unwrap();
        assert_eq!(world.code(run), Some(Code::StepFailed));
    });
}

#[test]
fn silence_leaves_the_outcome_unknown_unless_the_task_is_idempotent() {
    in_every_mode("await step.task('t', { queue: 'q' })", |world, run| {
        // Time in the queue does not count, and a heartbeat gives the whole time anew.
        world.pass(3600);
        let task = world.take(1).remove(0);
        for _ in 0..2 {
            world.pass(29);
            assert_eq!(world.tell(&task, TaskReport::Heartbeat(None)), Ok(false));
        }
        world.pass(31);
        assert_eq!(
            (world.code(run), world.tell(&task, gave("1"))),
            (Some(Code::OutcomeUnknown), Err(Code::LeaseExpired))
        );
    });
    in_every_mode("await step.task('t', { queue: 'q', idempotent: true, retries: 0 })", |world, run| {
        for attempt in 1..=3 {
            assert_eq!(world.take(9).remove(0).order.unwrap().attempt, attempt);
            world.pass(31);
        }
        assert_eq!(world.code(run), Some(Code::WorkerStopped));
    });
}

#[test]
fn a_try_ends_at_its_timeout_although_its_worker_is_heard() {
    for (idempotent, code) in [(false, Code::OutcomeUnknown), (true, Code::StepTimeout)] {
        let body =
            format!("await step.task('t', {{ queue: 'q', timeout: '20s', retries: 0, idempotent: {idempotent} }})");
        in_every_mode(&body, |world, run| {
            world.take(1);
            world.pass(21);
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
        assert_eq!((world.take(9), world.tell(&a, TaskReport::Heartbeat(None))), (vec![], Ok(true)));
        world.tell(&a, gave("1")).unwrap();
        assert!(world.run(run).is_open() && world.paths().is_empty());
        world.tell(&b, threw()).unwrap();
        world.pass(3600);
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
        world.tell(&taken[0], TaskReport::Released).unwrap();
        assert_eq!((world.take_as(poll, 9), world.tell(&taken[0], gave("0"))), (vec![], Err(Code::LeaseExpired)));
        for task in world.take(9) {
            let order = task.order.clone().unwrap();
            assert_eq!(order.attempt, 1);
            world.tell(&task, TaskReport::Completed(order.input)).unwrap();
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
            assert_eq!((world.take(9), world.tell(&task, gave("1"))), (vec![], Err(Code::LeaseExpired)));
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
            world.tell(&task, TaskReport::Completed(task.order.clone().unwrap().input)).unwrap();
            assert_eq!(world.output(run), json!({ "n": 5 }));
        },
    );
}
