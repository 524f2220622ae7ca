use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

impl Core {
    fn limited(limits: &str) -> Self {
        let mut shard = Self::new();
        shard.set_limits(limits);
        shard
    }

    fn set_limits(&mut self, limits: &str) {
        self.deploy(vec![declared(&format!(r#"{{"name": "w", "triggers": [{{"event": "e"}}], {limits}}}"#))]).unwrap();
    }

    fn set(&mut self, json: &str) {
        let settings = parse_options(json).unwrap();
        self.send(SetOrganization { organization: DEFAULT_ORGANIZATION, settings, seen: self.position }).unwrap();
    }

    /// Another scheduler takes over from the store.
    fn take_over(&mut self) {
        self.fail_over(self.commits().len());
        self.decide(|decider| decider.settle());
    }

    fn blocked_reason(&self, id: RunId) -> Option<(WaitingFor, u32)> {
        self.state
            .run_for_ingress(self.get(id), self.now)
            .blocked_reason
            .map(|blocked_reason| (blocked_reason.reason, blocked_reason.position.unwrap_or(0)))
    }
}

#[test]
fn a_queue_goes_by_priority_and_then_by_arrival_for_each_key() {
    let mut shard = Core::limited(r#""concurrency": {"limit": 1, "key": "{input.key}"}"#);
    let runs = [("a", 0), ("a", 0), ("a", -1), ("a", 0), ("a", 5), ("b", 0), ("b", 0)].map(|(key, priority)| {
        shard.launch("w", &format!(r#"{{"input": {{"key": "{key}"}}, "priority": {priority}}}"#))
    });
    let positions = |shard: &Core| runs.map(|run| shard.blocked_reason(run).map_or(0, |(_, position)| position));
    assert_eq!(positions(&shard), [0, 2, 4, 3, 1, 0, 1]);
    shard.execute(runs[0], &[asleep(None, 0)]);
    shard.control(runs[1], Control::Cancel);
    assert_eq!(positions(&shard), [0, 0, 3, 2, 1, 0, 1]);
    shard.control(runs[0], Control::Terminate);
    assert_eq!(positions(&shard), [0, 0, 2, 1, 0, 0, 1]);
    assert_eq!(refusal(shard.act(Action::Start(launch("w", "{}")))), Some(Code::InvalidRequest));
}

#[test]
fn a_sleeper_frees_its_organizations_slot_and_regains_it_first() {
    let mut shard = Core::new();
    shard.set(r#"{"concurrency": 1}"#);
    let [sleeper, second] = [(); 2].map(|()| shard.launch("w", "{}"));
    let urgent = shard.launch("w", r#"{"priority": -1}"#);
    shard.execute(sleeper, &[asleep(Some(Timestamp(1_000_000)), 0)]);
    let later = shard.launch("w", r#"{"priority": 9}"#);
    shard.pass(1);
    let waits = |position| Some((WaitingFor::Organization, position));
    assert_eq!(
        [second, sleeper, later, urgent].map(|run| shard.blocked_reason(run)),
        [None, waits(1), waits(2), waits(3)]
    );
}

#[test]
fn a_throttled_run_that_holds_a_slot_wakes_after_a_failover() {
    let mut shard = Core::limited(r#""concurrency": 1, "throttle": {"limit": 2, "period": "20s"}"#);
    let runs = [(); 3].map(|()| shard.launch("w", "{}"));
    shard.execute(runs[0], &[COMPLETED]);
    assert_eq!(
        [runs[1], runs[2]].map(|run| shard.blocked_reason(run)),
        [Some((WaitingFor::Throttle, 1)), Some((WaitingFor::Workflow, 1))]
    );
    shard.take_over();
    shard.pass(9);
    assert!(
        shard.blocked_reason(runs[1]).is_some() && shard.state.next_timer() < Some(shard.now + Duration::from_secs(2))
    );
    shard.pass(2);
    assert_eq!(shard.blocked_reason(runs[1]), None);
}

#[test]
fn children_and_continuations_need_no_second_slot() {
    let mut shard = Core::limited(r#""concurrency": {"limit": 1, "whenFull": "refuse"}"#);
    shard.set(r#"{"concurrency": 1}"#);
    let first = shard.launch("w", "{}");
    shard.execute(first, &[continued()]);
    let parent = shard.next(first).unwrap();
    assert_eq!(refusal(shard.act(Action::Start(launch("w", "{}")))), Some(Code::ConcurrencyLimit));
    assert_eq!(shard.send(shard.trigger_of(1, "e")), Ok(Triggered::DeadLetter));
    let child = shard.call(parent, "{}");
    let grandchild = shard.call(child, "{}");
    for run in [grandchild, child, parent] {
        shard.execute(run, &[COMPLETED]);
    }
    shard.launch("w", "{}");
}

#[test]
fn past_the_waiting_limits_starts_are_refused_parents_wait_and_triggers_are_parked() {
    let per_workflow = Limits { waiting_per_workflow: 2, ..Limits::default() };
    let per_organization = Limits { waiting_per_organization: 2, ..Limits::default() };
    for (limits, name) in [(per_workflow, "runsWaitingPerWorkflow=2"), (per_organization, "runsWaitingPerOrg=2")] {
        let mut shard =
            Core { limits: Limits { parked_per_organization: 3, ..limits }, ..Core::limited(r#""concurrency": 1"#) };
        shard.deploy(vec![version("free", "v1", &[])]).unwrap();
        for _ in 0..3 {
            shard.launch("w", "{}");
        }
        let Err(Rejection::Refused(refusal)) = shard.act(Action::Start(launch("w", "{}"))) else { panic!() };
        assert!(refusal.code == Code::RunsWaitingLimit && refusal.message.contains(name), "{refusal:?}");
        let parent = shard.launch("free", "{}");
        shard.execute(
            parent,
            &[command_issued(
                "child",
                StepCommand::Child { launch: launch("w", "{}"), key: None, awaited: true, repeats: None },
            )],
        );
        assert_eq!(
            shard.inbox(parent),
            [InboxMessage::Answer { step: step("child"), answer: Answer::Rejected(Rejection::Later) }]
        );
        assert_eq!(
            [1, 2].map(|number| shard.send(shard.trigger_of(number, "e"))),
            [Ok(Triggered::Delivered), Err(Rejection::Later)]
        );
    }
}

#[test]
fn a_plan_limits_a_runs_life_and_its_dispatches() {
    let mut shard = Core::new();
    shard.set(r#"{"plan": "free"}"#);
    let sleeper = shard.launch("w", "{}");
    let restless = shard.launch("w", "{}");
    shard.execute(sleeper, &[asleep(None, 0)]);
    for _ in 0..50 {
        shard.execute(restless, &[asleep(Some(shard.now), 0)]);
        shard.pass(1);
    }
    let dispatch = Dispatch { shard: 0, run: restless, claim: 51 };
    let claim = Claim {
        pool: DEFAULT_POOL,
        dispatch,
        holder: Holder { executor: NodeId(1), ticket: 1, edition: Holder::EDITION },
        exclusive: false,
        from: 0,
    };
    assert_eq!(shard.send(claim), Claimed::Gone);
    shard.pass(168 * 3600 - 51);
    assert!(shard.get(sleeper).is_open());
    shard.pass(2);
    for (run, limit) in [(sleeper, "limit runLifetimeHours=168 "), (restless, "limit dispatchesPerRun=50 ")] {
        assert!(
            shard.get(run).status() == Status::Failed && shard.get(run).error().unwrap().message.starts_with(limit)
        );
    }
}

#[test]
fn only_an_organizations_own_pool_gets_its_runs() {
    let mut shard = Core::new();
    shard.start(1);
    shard.set(r#"{"pool": "own"}"#);
    assert_eq!(shard.claim(1, 1, 1, false), Claimed::Gone);
    for faulty in [r#"{"pool": "a.b"}"#, r#"{"plan": "gold"}"#] {
        let change = SetOrganization {
            organization: DEFAULT_ORGANIZATION,
            settings: parse_options(faulty).unwrap(),
            seen: shard.position,
        };
        assert_eq!(shard.send(change).unwrap_err().code, Code::InvalidRequest);
    }
}

/// Counts, from the runs alone, the holders of a workflow's slots by key, and of the organization's under no key.
fn slots(shard: &Core) -> BTreeMap<Option<Name>, u32> {
    let mut slots = BTreeMap::new();
    for run in shard.state.runs().filter(|run| run.is_open()) {
        let has_slot = !matches!(run.phase, Phase::Delayed(_) | Phase::Queued(AdmissionGate::Workflow));
        let active = matches!(run.phase, Phase::Claimed { .. }) || shard.state.wants_executor(run);
        *slots.entry(Some(run.parameters().queue_keys.concurrency.clone())).or_default() += u32::from(has_slot);
        *slots.entry(None).or_default() += u32::from(active);
    }
    slots
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, cases: 96, ..Default::default() })]

    #[test]
    fn no_limit_is_exceeded_no_slot_leaks_and_positions_are_exact(moves in prop::collection::vec((0..16_u8, 0..99_usize, 0..12_u32), 0..200)) {
        let declare = |shard: &mut Core, limit: u32, throttled: bool| {
            let throttle = if throttled { r#", "throttle": {"limit": 1, "period": "2s"}"# } else { "" };
            shard.set_limits(&format!(r#""concurrency": {{"limit": {limit}, "key": "{{input.key}}"}}{throttle}"#));
        };
        let mut shard = Core::new();
        let mut limits = [2, u32::MAX];
        let mut paused = false;
        declare(&mut shard, 2, false);
        shard.silent.insert(NodeId(1));
        for (action, pick, detail) in moves {
            let before = slots(&shard);
            let mut open = Vec::from_iter(shard.state.runs().filter(|run| run.is_open()).cloned());
            open.sort_by_key(|run| run.started_at);
            let executable = open.iter().filter(|run| shard.state.wants_executor(run) || matches!(run.phase, Phase::Claimed { .. }));
            match (action, open.iter().cycle().nth(pick), executable.cycle().nth(pick)) {
                (0..=3, ..) => {
                    let more = ["", r#", "runTimeout": "3s""#, r#", "delay": "2s""#, r#", "retry": {}"#][pick % 4];
                    shard.launch("w", &format!(r#"{{"input": {{"key": {}}}, "priority": {}{more}}}"#, detail % 2, detail % 3));
                }
                (4..=7, _, Some(run)) => {
                    let nap = asleep(Some(shard.now + Duration::from_secs(2)), run.state().inbox_messages);
                    let events = [step_done(), nap, HistoryEventKind::ClaimReleased, COMPLETED, failed(Code::StepFailed), continued()];
                    shard.execute(run.id, &events[detail as usize % 6..][..1]);
                }
                (8 | 9, Some(run), _) => shard.control(run.id, [Control::Cancel, Control::Terminate, Control::Pause, Control::Resume][detail as usize % 4]),
                (10, ..) => {
                    limits[0] = 1 + detail % 3;
                    declare(&mut shard, limits[0], detail > 8);
                }
                (11, ..) => {
                    limits[1] = if detail < 9 { 1 + detail % 3 } else { u32::MAX };
                    shard.set(&if detail < 9 { format!(r#"{{"concurrency": {}}}"#, limits[1]) } else { "{}".to_owned() });
                }
                (12, ..) => {
                    paused = detail < 3;
                    shard.pause_workflow(paused);
                }
                (13, ..) => shard.take_over(),
                (14, ..) => shard.tick(Due::SilentHolders),
                _ => shard.pass(1),
            }

            // Runs that started under a higher limit continue, but no run joins them.
            let now = slots(&shard);
            for (key, count) in &now {
                prop_assert!(*count <= limits[usize::from(key.is_none())].max(before.get(key).copied().unwrap_or(0)), "{key:?}");
            }
            let mut queues = BTreeMap::<_, Vec<&Run>>::new();
            for run in shard.state.runs().filter(|run| !run.state().paused) {
                prop_assert!(!paused || run.phase != Phase::Ready);
                if let Phase::Queued(gate) = run.phase {
                    queues.entry((gate, (gate == AdmissionGate::Workflow).then(|| run.parameters().queue_keys.concurrency.clone()))).or_default().push(run);
                }
            }
            for ((gate, key), mut runs) in queues {
                let is_held = match gate {
                    AdmissionGate::Workflow => paused || now[&key] >= limits[0],
                    AdmissionGate::Throttle => paused || shard.state.next_timer().is_some_and(|due| due <= shard.now + Duration::from_secs(3)),
                    AdmissionGate::Paused => paused,
                    AdmissionGate::Organization => now[&None] >= limits[1],
                };
                prop_assert!(is_held, "{gate:?} has room");
                runs.sort_by_key(|run| (run.claims == 0, -run.parameters().options.priority.unwrap_or(0), run.due_since(), run.id));
                let positions = runs.iter().map(|run| shard.blocked_reason(run.id).unwrap().1);
                prop_assert!(positions.eq(1..=runs.len() as u32));
            }
        }
    }
}
