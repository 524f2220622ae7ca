//! Calls that wait for each other through concurrency limits.

use super::*;

impl Core {
    /// Each workflow has a name and its `concurrency`.
    fn limit_all(&mut self, workflows: &[(&str, &str)]) {
        let version =
            |(name, limit): &(&str, &str)| declared(&format!(r#"{{"name": "{name}", "concurrency": {limit}}}"#));
        self.deploy(workflows.iter().map(version).collect()).unwrap();
    }

    fn with_limits(workflows: &[(&str, &str)]) -> Self {
        let mut shard = Self::new();
        shard.limit_all(workflows);
        shard
    }

    /// Suspends the run in a call, with `change` applied to its wait. Returns the child, if there is one.
    fn call_with(&mut self, caller: RunId, workflow: &str, options: &str, change: fn(&mut Wait)) -> Option<RunId> {
        let command = StepCommand::Child { launch: launch(workflow, options), key: None, awaited: true, repeats: None };
        self.execute(caller, &[command_issued("call", command)]);
        let child = self.get(caller).state().pending.iter().find_map(|pending| match pending.what {
            Awaited::Child { run, .. } => Some(run),
            _ => None,
        });
        let HistoryEventKind::Suspended(mut wait) = asleep(None, self.get(caller).state().inbox_messages) else {
            unreachable!()
        };
        wait.on = WaitingOn::Run;
        change(&mut wait);
        self.execute(caller, &[HistoryEventKind::Suspended(wait)]);
        child
    }

    fn call_of(&mut self, caller: RunId, workflow: &str, options: &str) -> RunId {
        self.call_with(caller, workflow, options, |_| {}).unwrap()
    }

    /// Returns the message with which the run's call has failed.
    fn deadlock_of(&self, run: RunId) -> Option<String> {
        self.inbox(run).into_iter().find_map(|message| match message {
            InboxMessage::Answer { answer: Answer::Outcome(Err(error)), .. } if error.code == Code::Deadlock => {
                Some(error.message)
            }
            _ => None,
        })
    }

    fn deadlocked<const N: usize>(&self, runs: [RunId; N]) -> [bool; N] {
        runs.map(|run| self.deadlock_of(run).is_some())
    }
}

#[test]
fn the_call_that_closes_a_cycle_fails_and_names_it() {
    let mut shard = Core::with_limits(&[("a", "1"), ("b", "1"), ("c", "1")]);
    let [a, b, c] = ["a", "b", "c"].map(|workflow| shard.launch(workflow, "{}"));
    let of_a = shard.call_of(a, "b", "{}");
    // This cycle goes through a workflow with no limit.
    let between = shard.call_of(b, "w", "{}");
    let of_b = shard.call_of(between, "c", "{}");
    let of_c = shard.call_of(c, "a", "{}");
    assert_eq!(shard.deadlocked([a, b, between, c]), [false, false, false, true]);
    let message = shard.deadlock_of(c).unwrap();
    let offsets = [c, of_c, a, of_a, b, between, of_b].map(|run| message.find(&run.to_string()).unwrap());
    assert!(offsets.is_sorted() && message.contains("concurrency=1"), "{message}");
    assert_eq!([of_c, c].map(|run| shard.get(run).status()), [Status::Cancelled, Status::Running]);
    shard.execute(c, &[COMPLETED]);
    assert_eq!(shard.get(of_b).phase, Phase::Ready);
}

#[test]
fn a_cycle_is_closed_only_when_no_holder_of_a_slot_can_finish() {
    let mut shard = Core::with_limits(&[("a", "2"), ("b", "2")]);
    let runs = ["a", "b", "a", "b"].map(|workflow| shard.launch(workflow, "{}"));
    for (run, other) in runs.into_iter().zip(["b", "a", "b", "a"]) {
        assert_eq!(shard.deadlocked(runs), [false; 4]);
        shard.call_of(run, other, "{}");
    }
    assert_eq!(shard.deadlocked(runs), [false, false, false, true]);
}

#[test]
fn only_the_slots_of_one_key_count() {
    let keyed = r#"{"limit": 1, "key": "{input.key}"}"#;
    let mut shard = Core::with_limits(&[("a", keyed), ("b", keyed)]);
    let one = r#"{"input": {"key": 1}}"#;
    let two = r#"{"input": {"key": 2}}"#;
    let [a1, a2, b1] = [("a", one), ("a", two), ("b", one)].map(|(workflow, input)| shard.launch(workflow, input));
    shard.call_of(a1, "b", one);
    shard.call_of(b1, "a", two);
    assert_eq!(shard.deadlocked([a1, a2, b1]), [false; 3]);
    shard.call_of(a2, "a", one);
    assert_eq!(shard.deadlocked([a1, a2, b1]), [false, true, false]);
}

#[test]
fn a_holder_that_something_else_can_wake_is_not_stuck() {
    type Change = fn(&mut Wait);
    let cases: [(Change, bool); 3] = [
        (|wait| wait.until = Some(Timestamp::MAX), false),
        (|wait| wait.signals = true, false),
        (|wait| (wait.signals, wait.only_updates) = (true, true), true),
    ];
    for (change, is_stuck) in cases {
        let mut shard = Core::with_limits(&[("a", "1"), ("b", "1")]);
        let [a, b] = ["a", "b"].map(|workflow| shard.launch(workflow, "{}"));
        shard.call_with(a, "b", "{}", change);
        shard.call_of(b, "a", "{}");
        assert_eq!(shard.deadlocked([a, b]), [false, is_stuck]);
    }
}

#[test]
fn a_deploy_that_lowers_a_limit_can_close_a_cycle() {
    let mut shard = Core::with_limits(&[("a", "2"), ("b", "1")]);
    let [a, sleeper, b] = ["a", "a", "b"].map(|workflow| shard.launch(workflow, "{}"));
    shard.execute(sleeper, &[asleep(None, 0)]);
    shard.call_of(a, "b", "{}");
    shard.call_of(b, "a", "{}");
    assert_eq!(shard.deadlocked([a, b]), [false; 2]);
    shard.fail_over(shard.journal.len());
    shard.decide(|decider| decider.settle());
    shard.limit_all(&[("a", "1")]);
    assert_eq!(shard.deadlocked([a, b]).iter().filter(|failed| **failed).count(), 1);
}

#[test]
fn a_child_that_is_delayed_or_retried_closes_its_cycle_when_it_comes_to_the_queue() {
    for options in [r#"{"delay": "1s"}"#, r#"{"retry": {"initialInterval": "1s"}}"#] {
        let mut shard = Core::with_limits(&[("a", "1"), ("b", "1")]);
        let a = shard.launch("a", "{}");
        let child = shard.call_of(a, "b", options);
        if shard.get(child).phase == Phase::Ready {
            shard.execute(child, &[failed(Code::StepFailed)]);
        }
        let b = shard.launch("b", "{}");
        shard.call_of(b, "a", "{}");
        assert_eq!(shard.deadlocked([a, b]), [false; 2]);
        shard.pass(2);
        assert_eq!(shard.deadlocked([a, b]), [true, false], "{options}");
    }
}

#[test]
fn a_call_that_fails_in_a_deadlock_has_the_changes_of_its_child_on_record() {
    for has_paid in [true, false] {
        let mut shard = Core::with_limits(&[("a", "1"), ("b", "1")]);
        let parent = shard.launch("a", "{}");
        let child = shard.call_of(parent, "b", r#"{"retry": {"initialInterval": "1s"}}"#);
        if has_paid {
            let payment = SideEffect { key: Some(Digest::of(&[b"key"])), ..SideEffect::default() };
            shard.execute(
                child,
                &[HistoryEventKind::Step { step: step("pay"), event: StepEvent::EffectIntent(payment) }],
            );
        }
        shard.execute(child, &[failed(Code::StepFailed)]);
        let other = shard.launch("b", "{}");
        shard.call_of(other, "a", "{}");
        shard.pass(2);
        assert_eq!(shard.deadlocked([parent]), [true]);
        let effects = Effects::of_history(&shard.history(parent));
        assert_eq!(effects.of(&step("call")).side_effects().next().is_some(), has_paid);
    }
}

#[test]
fn full_queues_do_not_hide_a_cycle() {
    let mut shard = Core::with_limits(&[("a", "1"), ("b", "1")]);
    shard.limits.waiting_per_workflow = 1;
    let [a, b, ..] = ["a", "b", "a", "b"].map(|workflow| shard.launch(workflow, "{}"));
    // The queue is full, so the step is told to try again, and sets a timer for that.
    assert_eq!(shard.call_with(a, "b", "{}", |wait| wait.until = Some(Timestamp(1_000_000))), None);
    shard.call_of(b, "a", "{}");
    shard.pass(2);
    shard.call_of(a, "b", "{}");
    assert_eq!(shard.deadlocked([a, b]), [true, false]);
}
