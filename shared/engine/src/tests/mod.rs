//! The core, driven as the scheduler drives it.

mod claims;
mod random;
mod rebuilds;
mod starts;

use std::collections::HashSet;
use std::time::Duration;

use stepwell_model::command::*;
use stepwell_model::*;

use crate::{Context, Due, State, decide, tick};

#[derive(Default)]
struct Core {
    state: State,
    limits: Limits,
    now: Timestamp,
    position: Position,
    silent: HashSet<NodeId>,
    holds_starts: bool,
    journal: Vec<Vec<u8>>,
}

fn run_id(number: u8) -> RunId {
    RunId::from_bytes([number; 16])
}

fn version(workflow: &str, id: &str, events: &[&str]) -> Version {
    let code = Program::Script(BlobRef { id: Digest::of(&[id.as_bytes()]), bytes: 1 });
    let triggers = events.iter().map(|event| TriggerRule::Event((*event).into())).collect();
    Version { workflow: workflow.into(), id: id.into(), code, triggers, read_only: workflow == "reader" }
}

fn step_done() -> FactKind {
    let fact = StepFact::Finished { kind: StepKind::Run, attempt: 1, started_at: Timestamp(0), outcome: Ok(None) };
    FactKind::Step(StepId { name: "step".into(), occurrence: 1 }, fact)
}

const COMPLETED: FactKind = FactKind::Ended(Ending::Completed(None));

impl Core {
    /// With the workflow `w`, which triggers on `e`.
    fn new() -> Self {
        let mut shard = Self::default();
        shard.deploy(vec![version("w", "v1", &["e"])]).unwrap();
        shard
    }

    fn with_context<T>(&self, work: impl FnOnce(&Context) -> T) -> T {
        work(&Context {
            now: self.now,
            limits: &self.limits,
            is_silent: &|executor| self.silent.contains(&executor),
            holds_starts: self.holds_starts,
        })
    }

    fn send<R: Request>(&mut self, request: R) -> R::Reply {
        let (events, reply) = self.with_context(|context| decide(&self.state, request.into(), context));
        self.commit(events);
        codec::decode(&codec::encode(&reply)).unwrap()
    }

    fn tick(&mut self, due: Due) {
        self.commit(self.with_context(|context| tick(&self.state, due, context)));
    }

    fn commit(&mut self, events: Vec<Event>) {
        let mut buffer = CommitBuffer::default();
        events.iter().for_each(|event| buffer.push(event));
        if let Some(commit) = buffer.finish(self.now) {
            self.position = self.position.next();
            self.journal.push(commit.into());
            events.into_iter().for_each(|event| self.state.apply(event, self.position));
        }
    }

    /// Lets the recorder catch up, and enough time pass for everything to be forgotten that can be.
    fn record(&mut self) {
        self.now = self.now + Duration::from_secs(60);
        self.state.forget(self.position, self.now);
    }

    fn deploy(&mut self, versions: Vec<Version>) -> Result<(), Refusal> {
        self.send(Deploy { organization: DEFAULT_ORGANIZATION, versions, seen: self.position })
    }

    fn start_of(&self, run: u8) -> Start {
        Start {
            run: run_id(run),
            organization: DEFAULT_ORGANIZATION,
            workflow: "w".into(),
            workflow_id: None,
            origin: Origin::Api,
            origin_ref: "key".into(),
            input: Value::null(),
            seed: Digest::of(&[&[run]]),
            start_key: None,
            checked: self.position,
            trace: None,
            watch: false,
        }
    }

    fn trigger_of(&self, sequence: u8, event: &str) -> Trigger {
        Trigger {
            organization: DEFAULT_ORGANIZATION,
            message: TriggerMessage { stream: Timestamp(1), sequence: sequence.into() },
            published_at: self.now,
            event: event.into(),
            body: Value::null(),
            trigger: Value::null(),
            run: RunId::generate(),
            seed: Digest::random(),
            start_key: None,
            checked: self.position,
            trace: None,
            found_in_store: false,
            fault: None,
        }
    }

    fn start(&mut self, run: u8) {
        assert!(matches!(self.send(self.start_of(run)), Started::Created(_)));
    }

    fn claim(&mut self, run: u8, claim: u32, executor: u64, alone: bool) -> Claimed {
        let holder = Holder { executor: NodeId(executor), ticket: claim.into() };
        self.send(Claim { dispatch: Dispatch { shard: 0, run: run_id(run), claim }, holder, alone })
    }

    fn report_of(&self, run: RunId, holder: Holder, offset: u32, facts: &[FactKind]) -> Report {
        Report {
            run,
            holder,
            offset,
            facts: facts.iter().map(|kind| Fact { at: self.now, kind: kind.clone() }).collect(),
        }
    }

    /// As the holder that [`Self::claim`] makes of the same two numbers.
    fn report(&mut self, run: u8, (claim, executor): (u32, u64), offset: u32, facts: &[FactKind]) -> Reported {
        self.send(self.report_of(
            run_id(run),
            Holder { executor: NodeId(executor), ticket: claim.into() },
            offset,
            facts,
        ))
    }

    fn complete(&mut self, run: u8) {
        self.claim(run, 1, 1, false);
        assert_eq!(self.report(run, (1, 1), 0, &[COMPLETED]), Reported::Committed);
    }

    fn commits(&self) -> Vec<Commit> {
        self.journal.iter().map(|commit| Commit::decode(commit).unwrap()).collect()
    }

    fn run(&self, run: u8) -> &Run {
        self.state.run(run_id(run)).unwrap()
    }
}

/// What the recorder stores for a stretch of commits, when the store has runs as they are after `stored` commits.
fn changes(commits: &[Commit], stretch: std::ops::Range<usize>, stored: usize) -> Snapshot {
    let (mut records, mut changes) = (State::default(), Snapshot::default());
    commits[..stored]
        .iter()
        .flat_map(|commit| &commit.events)
        .for_each(|event| records.apply(event.clone(), Position::default()));
    for event in commits[stretch].iter().flat_map(|commit| &commit.events) {
        match event {
            Event::Run { id, .. } => changes.note_run(records.run(*id).unwrap()),
            other => changes.note(other),
        }
    }
    changes
}
