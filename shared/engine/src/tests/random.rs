//! Seeded sequences of commands, each of which may come again at any later time.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Default)]
struct World {
    shard: Core,
    sent: Vec<Command>,
}

impl World {
    fn send(&mut self, command: impl Into<Command>) {
        let command = command.into();
        self.sent.push(command.clone());
        let shard = &mut self.shard;
        shard.commit(shard.with_context(|context| decide(&shard.state, command, context)).0);
    }

    fn play(&mut self, turn: u8, (action, pick, detail): (u8, usize, u8)) {
        let shard = &self.shard;
        let open: BTreeMap<_, _> =
            shard.state.runs().filter(|run| run.is_open()).map(|run| (run.id, run.clone())).collect();
        let executor = NodeId((detail % 3).into());
        match (action, open.values().cycle().nth(pick).cloned()) {
            (0, _) => self.send(Start { workflow_id: Some(format!("id{}", detail % 4)), ..shard.start_of(turn) }),
            (1, _) => self.send(Trigger { run: run_id(turn), ..shard.trigger_of(detail % 16, "e") }),
            (2 | 3, Some(run)) => {
                let dispatch =
                    Dispatch { shard: 0, run: run.id, claim: run.claims + u32::from(run.phase == Phase::Ready) };
                self.send(Claim { dispatch, holder: Holder { executor, ticket: turn.into() }, alone: detail > 127 });
            }
            (4 | 5, Some(Run { id, phase: Phase::Claimed { reported, holder }, .. })) => {
                let wait = Wait { on: WaitingOn::Timer, until: Some(shard.now + Duration::from_secs(1)) };
                let facts = [step_done(), FactKind::Suspended(wait), FactKind::HandedBack, COMPLETED];
                self.send(shard.report_of(id, holder, reported, &facts[usize::from(detail % 4)..][..1]));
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
    fn the_invariants_hold(moves in prop::collection::vec((0..11_u8, 0..250_usize, any::<u8>()), 0..250), cuts: (prop::sample::Index, prop::sample::Index)) {
        let mut world = World { shard: Core::new(), sent: Vec::new() };
        for (turn, action) in moves.into_iter().enumerate() {
            world.play(turn as u8, action);
            let (state, open) = (&world.shard.state, open_runs(&world.shard.state));
            let ids: Vec<_> = open.values().filter_map(|run| run.workflow_id.as_ref()).collect();
            prop_assert_eq!(ids.len(), ids.iter().collect::<BTreeSet<_>>().len());
            let count = |status| open.values().filter(|run| run.status() == status).count();
            let counts = state.counts();
            prop_assert_eq!(
                [counts.queued, counts.running, counts.sleeping, state.timers.len()],
                [Status::Queued, Status::Running, Status::Sleeping, Status::Sleeping].map(count)
            );
        }

        // Applying asserts that every run is accepted once, and that nothing follows its end.
        let (mut replayed, mut triggers) = (State::default(), BTreeSet::new());
        for event in world.shard.commits().into_iter().flat_map(|commit| commit.events) {
            if let Event::TriggerTaken { message, .. } = &event {
                prop_assert!(triggers.insert(message.sequence));
            }
            replayed.apply(event, Position::default());
        }
        prop_assert_eq!(open_runs(&replayed), open_runs(&world.shard.state));

        // A snapshot that is merged from overlapping stretches, some with runs as they are further on, comes out the same.
        let commits = world.shard.commits();
        let (first, second) = (cuts.0.index(commits.len()), cuts.1.index(commits.len()));
        let (early, late) = (first.min(second), first.max(second));
        let mut snapshot = changes(&commits, 0..early, early);
        snapshot.merge(changes(&commits, early / 2..(early + late) / 2, late));
        let mut loaded = State::load(codec::decode(&codec::encode(&snapshot)).unwrap(), Position::default());
        for event in commits.into_iter().skip((early + late) / 2).flat_map(|commit| commit.events) {
            loaded.apply(event, Position::default());
        }
        prop_assert_eq!(open_runs(&loaded), open_runs(&replayed));
        prop_assert_eq!((&loaded.workflow_ids, &loaded.timers), (&replayed.workflow_ids, &replayed.timers));
        prop_assert_eq!(&loaded.triggers_taken, &replayed.triggers_taken);

        world.shard.record();
        prop_assert_eq!(world.shard.state.counts().unrecorded_bytes, 0);
        prop_assert!(world.shard.state.runs().all(Run::is_open));
    }
}
