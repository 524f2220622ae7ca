use super::*;

impl Core {
    pub(super) fn next(&self, id: RunId) -> Option<RunId> {
        self.get(id).state().next_run
    }

    pub(super) fn control(&mut self, id: RunId, control: Control) {
        self.act(Action::Control { target: Target::Run(id), control, reason: None }).unwrap();
    }

    /// Returns the child's id.
    pub(super) fn call(&mut self, parent: RunId, options: &str) -> RunId {
        self.execute(
            parent,
            &[
                command_issued(
                    "child",
                    StepCommand::Child { launch: launch("w", options), key: None, awaited: true, repeats: None },
                ),
                asleep(None, 0),
            ],
        );
        let Awaited::Child { run, .. } = self.get(parent).state().pending[0].what else { panic!() };
        run
    }
}

#[test]
fn retries_wait_longer_each_time_and_stop_at_their_limits() {
    for (options, ending, starts) in [
        (r#"{"retry": {"maximumAttempts": 3}}"#, Code::StepFailed, &[1, 3][..]),
        (r#"{"retry": {}, "executionTimeout": "10s"}"#, Code::StepFailed, &[1, 3, 7]),
        (r#"{"retry": {}}"#, Code::OutcomeUnknown, &[]),
        (r#"{}"#, Code::StepFailed, &[]),
    ] {
        let mut shard = Core::new();
        let first = shard.launch("w", options);
        shard.deploy(vec![version("w", "v2", &[])]).unwrap();
        let mut run = first;
        let mut found = Vec::new();
        shard.execute(run, &[failed(ending)]);
        while let Some(next) = shard.next(run) {
            run = next;
            shard.now = shard.state.next_timer().unwrap();
            shard.tick(Due::Timers);
            found.push(shard.now.0 / 1_000_000);
            let link = shard.get(run);
            assert_eq!(
                (link.parameters().first_run, link.parameters().retries as usize, &*link.version),
                (Some(first), found.len(), "v1")
            );
            shard.execute(run, &[failed(ending)]);
        }
        assert_eq!(found, starts, "{options}");
    }
}

#[test]
fn each_timeout_counts_its_own_time() {
    // The run is queued for 10 s, executes for 10, sleeps for 10, executes for 10, and then continues as new.
    for (timeout, expected) in [("runTimeout", 25), ("activeTimeout", 65), ("executionTimeout", 25)] {
        let mut shard = Core::new();
        let mut run = shard.launch("w", &format!(r#"{{"{timeout}": "25s"}}"#));
        while shard.get(run).is_open() {
            match shard.now.0 / 1_000_000 {
                10 | 30 => shard.execute(run, &[step_done()]),
                20 => shard.execute(run, &[asleep(Some(Timestamp(30_000_000)), 0)]),
                40 => {
                    shard.execute(run, &[continued()]);
                    run = shard.next(run).unwrap();
                    shard.execute(run, &[step_done()]);
                }
                _ => {}
            }
            shard.pass(1);
        }
        assert_eq!((shard.now.0 / 1_000_000, shard.get(run).status()), (expected, Status::TimedOut), "{timeout}");
        assert!(shard.get(run).error().unwrap().message.contains(timeout));
    }
}

#[test]
fn a_cron_goes_on_after_any_end_but_a_stop() {
    let mut shard = Core::new();
    let mut run = shard.launch("w", r#"{"cron": "* * * * *", "workflowId": "a"}"#);
    for (minute, ending) in [(1, COMPLETED), (2, failed(Code::StepFailed))] {
        assert_eq!(
            shard
                .state
                .run_for_ingress(shard.get(run), Timestamp(0))
                .blocked_reason
                .map(|blocked_reason| blocked_reason.reason),
            Some(WaitingFor::Delay)
        );
        assert_eq!(shard.state.next_timer(), Some(Timestamp(minute * 60_000_000)));
        shard.pass(60);
        shard.execute(run, &[ending]);
        run = shard.next(run).unwrap();
    }
    shard.control(run, Control::Cancel);
    assert_eq!((shard.get(run).status(), shard.next(run)), (Status::Cancelled, None));
}

#[test]
fn a_cancel_or_a_pause_that_meets_a_hand_over_reaches_the_next_run() {
    for (control, expected) in [(Control::Cancel, Status::Cancelled), (Control::Pause, Status::Paused)] {
        let mut shard = Core::new();
        let run = shard.launch("w", "{}");
        shard.execute(run, &[step_done()]);
        shard.control(run, control);
        shard.execute(run, &[continued()]);
        assert_eq!(shard.get(shard.next(run).unwrap()).status(), expected);
    }
}

#[test]
fn a_parent_follows_its_childs_chain() {
    let mut shard = Core::new();
    let parent = shard.launch("w", "{}");
    let first = shard.call(parent, r#"{"retry": {}}"#);
    shard.execute(first, &[continued()]);
    let second = shard.next(first).unwrap();
    shard.execute(second, &[failed(Code::StepFailed)]);
    shard.pass(1);
    assert_eq!(shard.inbox(parent), []);
    shard.execute(shard.next(second).unwrap(), &[COMPLETED]);
    assert_eq!(shard.inbox(parent), [InboxMessage::Answer { step: step("child"), answer: Answer::Outcome(Ok(None)) }]);
    assert_eq!(shard.get(parent).phase, Phase::Ready);
}

#[test]
fn terminating_reaches_children_at_any_depth() {
    let mut shard = Core::new();
    let root = shard.launch("w", "{}");
    (0..5000).fold(root, |parent, _| shard.call(parent, "{}"));
    shard.control(root, Control::Terminate);
    assert!(shard.state.runs().all(|run| run.status() == Status::Terminated));
}

#[test]
fn a_call_that_could_never_end_is_refused() {
    for options in
        [r#""conflictPolicy": "use_existing""#, r#""conflictPolicy": "terminate_existing""#, r#""cron": "* * * * *""#]
    {
        let mut shard = Core::new();
        let root = shard.launch("w", r#"{"workflowId": "root"}"#);
        let child = shard.call(root, "{}");
        let launch = launch("w", &format!(r#"{{"workflowId": "root", {options}}}"#));
        shard.execute(
            child,
            &[command_issued("call", StepCommand::Child { launch, key: None, awaited: true, repeats: None })],
        );
        assert!(
            matches!(&shard.inbox(child)[..], [InboxMessage::Answer { answer: Answer::Outcome(Err(_)), .. }]),
            "{options}"
        );
        assert!(shard.get(root).is_open());
    }
}
