//! Seeded sequences of commands, each of which may come again at any later time.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Default)]
struct World {
    shard: Core,
    sent: Vec<SchedulerCommand>,
}

impl World {
    fn send(&mut self, command: impl Into<SchedulerCommand>) {
        let command = command.into();
        self.sent.push(command.clone());
        self.shard.decide(|decider| decider.decide(command));
    }

    fn play(&mut self, move_number: u8, (action, pick, detail): (u8, usize, u8)) {
        let shard = &self.shard;
        let open: BTreeMap<_, _> =
            shard.state.runs().filter(|run| run.is_open()).map(|run| (run.id, run.clone())).collect();
        let executor = NodeId((detail % 3).into());
        let more = [
            "",
            r#", "conflictPolicy": "use_existing""#,
            r#", "conflictPolicy": "terminate_existing""#,
            r#", "retry": {}, "runTimeout": "90s""#,
        ];
        let launch = launch("listener", &format!(r#"{{"workflowId": "id{}"{}}}"#, detail % 7, more[pick % 4]));
        match (action, open.values().cycle().nth(pick).cloned()) {
            (0, _) => self.send(shard.request_for(run_id(move_number), Action::Start(launch))),
            (1, _) => self.send(shard.trigger_of(detail % 16, "e")),
            (11, Some(run)) => {
                let target = Target::Run(run.id);
                let control = [Control::Cancel, Control::Terminate, Control::Pause, Control::Resume];
                let action = match control.get(usize::from(detail % 6)) {
                    Some(control) => Action::Control { target, control: *control, reason: None },
                    None => Action::Signal { target, signal: Signal::new("go".into(), Value::null()) },
                };
                self.send(shard.request_for(run_id(move_number), action));
            }
            (2 | 3, Some(run)) => {
                let dispatch =
                    Dispatch { shard: 0, run: run.id, claim: run.claims + u32::from(run.phase == Phase::Ready) };
                self.send(Claim {
                    pool: DEFAULT_POOL,
                    dispatch,
                    holder: Holder { executor, ticket: move_number.into(), edition: Holder::EDITION },
                    exclusive: detail > 127,
                    from: 0,
                });
            }
            (4 | 5 | 12, Some(run @ Run { id, phase: Phase::Claimed { reported, holder }, .. })) => {
                let until = Some(shard.now + Duration::from_secs(1));
                let name = &move_number.to_string();
                let events = [
                    step_done(),
                    asleep(until, run.state().inbox_messages),
                    HistoryEventKind::ClaimReleased,
                    COMPLETED,
                    failed(Code::StepFailed),
                    continued(),
                    HistoryEventKind::CancelSeen { calls: 0 },
                    command_issued(name, StepCommand::Event { pattern: Pattern::new("e", "{}").unwrap(), until }),
                    command_issued(name, StepCommand::Approval { message: None, data: None, until }),
                    command_issued(name, StepCommand::Child { launch, key: None, awaited: true, repeats: None }),
                ];
                self.send(shard.report_of(id, holder, reported, &events[usize::from(detail % 12).min(9)..][..1]));
            }
            (6 | 7, _) if !self.sent.is_empty() => self.send(self.sent[pick % self.sent.len()].clone()),
            (8, _) => self.shard.silent = HashSet::from([executor]),
            (9, _) => self.shard.record(),
            _ => self.shard.tick(if detail > 127 { Due::Timers } else { Due::SilentHolders }),
        }
    }
}

fn open_runs(state: &State) -> BTreeMap<RunId, &Run> {
    state.runs().filter(|run| run.is_open()).map(|run| (run.id, run)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_invariants_hold(moves in prop::collection::vec((0..13_u8, 0..250_usize, any::<u8>()), 0..250), cuts: (prop::sample::Index, prop::sample::Index)) {
        let mut world = World { shard: Core::new(), sent: Vec::new() };
        world.shard.deploy(vec![version("listener", "v1", &[])]).unwrap();
        for (move_number, action) in moves.into_iter().enumerate() {
            world.play(move_number as u8, action);
            let state = &world.shard.state;
            let open = open_runs(&world.shard.state);
            let ids: Vec<_> = open.values().filter_map(|run| run.workflow_id.as_ref()).collect();
            prop_assert_eq!(ids.len(), ids.iter().collect::<BTreeSet<_>>().len());
            let counts = state.counts();
            prop_assert_eq!(counts.queued + counts.in_admission_queue + counts.running + counts.sleeping + counts.held, open.len());
            let timed = open.values().filter(|run| run.wakes_at().is_some() || run.deadline().is_some());
            prop_assert_eq!(state.indexes.timers.len(), timed.count());
            // No parent waits for a run that will not report to it.
            for (parent, pending) in open.values().flat_map(|run| run.state().pending.iter().map(|pending| (run.id, pending))) {
                if let Awaited::Child { run, .. } = pending.what {
                    let awaiter = Awaiter { run: parent, step: pending.step.clone() };
                    prop_assert!(open.get(&run).is_some_and(|child| child.state().awaiters.contains(&awaiter)));
                }
            }
        }

        // Applying asserts that every run is accepted once, and that nothing follows its end.
        let mut replayed = State::default();
        let mut triggers = BTreeSet::new();
        for event in world.shard.commits().into_iter().flat_map(|commit| commit.events) {
            if let JournalEvent::TriggerTaken { message, .. } = &event {
                prop_assert!(triggers.insert(message.sequence));
            }
            replayed.apply(event, Position::default());
        }
        prop_assert_eq!(open_runs(&replayed), open_runs(&world.shard.state));

        // A snapshot that is merged from overlapping ranges, some with runs in a later state, comes out the same.
        let commits = world.shard.commits();
        let first = cuts.0.index(commits.len());
        let second = cuts.1.index(commits.len());
        let early = first.min(second);
        let late = first.max(second);
        let parts = [changes(&commits, 0..early, early), changes(&commits, early / 2..(early + late) / 2, late)];
        let mut loaded = load(parts.into_iter(), Position::default());
        for event in commits.into_iter().skip((early + late) / 2).flat_map(|commit| commit.events) {
            loaded.apply(event, Position::default());
        }
        prop_assert_eq!(open_runs(&loaded), open_runs(&replayed));
        let derived = |state: &State| {
            let waits = state.indexes.event_waits.matching(&DEFAULT_ORGANIZATION, &"e".into(), &Document::new("1".into()));
            let approvals = Vec::from_iter(state.indexes.organizations.values().flat_map(|open| open.approvals.clone()));
            let holder = |run: &&Run| Some(state.find(&run.organization, &Target::WorkflowId(run.workflow_id.clone()?))?.id);
            (state.indexes.timers.clone(), waits, approvals, Vec::from_iter(open_runs(state).values().map(holder)))
        };
        prop_assert_eq!(derived(&loaded), derived(&replayed));
        prop_assert_eq!(&loaded.triggers_taken, &replayed.triggers_taken);

        world.shard.record();
        prop_assert_eq!(world.shard.state.counts().unrecorded_bytes, 0);
        prop_assert!(world.shard.state.runs().all(Run::is_open));
    }
}
