//! Tests that drive the engine as the scheduler does. This file has the test harness.

mod admission;
mod chains;
mod claims;
mod deadlocks;
mod drafts;
mod events;
mod history_limits;
mod inboxes;
mod random;
mod rebuilds;
mod retention;
mod run_ends;
mod schedules;
mod secrets;
mod starts;
mod workflow_ids;

use std::collections::HashSet;
use std::time::Duration;

use stepwell_model::messages::*;
use stepwell_model::*;

use crate::{Decider, DecisionContext, Due, State};

#[derive(Default)]
struct Core {
    state: State,
    limits: Limits,
    now: Timestamp,
    position: Position,
    silent: HashSet<NodeId>,
    holds_starts: bool,
    journal: Vec<Vec<u8>>,
    /// The number of commits that the store has.
    recorded: usize,
}

fn run_id(number: u8) -> RunId {
    RunId::from_bytes([number; 16])
}

fn version(workflow: &str, id: &str, events: &[&str]) -> Version {
    let code = Program::Script(BlobRef { id: Digest::of(&[id.as_bytes()]), bytes: 1 });
    let triggers = events
        .iter()
        .map(|event| TriggerRule { event: (*event).into(), signal: None, start: false, filter: None })
        .collect();
    let read_only = workflow == "reader";
    let listens = workflow == "listener";
    Version {
        id: id.into(),
        code,
        definition: Definition { name: workflow.into(), triggers, read_only, listens, ..Definition::default() },
    }
}

/// Returns a version with these JSON options. The JSON also serves as the version's id.
fn declared(json: &str) -> Version {
    Version { definition: Definition::parse(json).unwrap(), ..version("", json, &[]) }
}

fn step(name: &str) -> StepId {
    StepId { name: name.into(), occurrence: 1, undo: false }
}

fn step_done() -> HistoryEventKind {
    let kind = StepKind::Run;
    let started_at = Timestamp(0);
    HistoryEventKind::Step {
        step: step("step"),
        event: StepEvent::Finished(StepResult {
            kind,
            attempt: 1,
            started_at,
            outcome: Ok(None),
            busy_micros: 0,
            writes: vec![],
        }),
    }
}

fn command_issued(name: &str, command: StepCommand) -> HistoryEventKind {
    HistoryEventKind::Step {
        step: step(name),
        event: StepEvent::CommandIssued { command: Box::new(command), lookup_result: None },
    }
}

fn asleep(until: Option<Timestamp>, seen: u32) -> HistoryEventKind {
    HistoryEventKind::Suspended(Wait {
        on: WaitingOn::Timer,
        step: "nap".into(),
        until,
        seen,
        signals: false,
        cached_by: None,
        only_updates: false,
    })
}

fn continued() -> HistoryEventKind {
    HistoryEventKind::Ended(Ending::ContinuedAsNew(Value::null()))
}

fn failed(code: Code) -> HistoryEventKind {
    HistoryEventKind::Ended(Ending::Failed(Box::new(Failure::new(code, "Error", ""))))
}

/// Returns a start with these JSON options.
fn launch(workflow: &str, options: &str) -> Box<StartSpec> {
    let text = options.as_bytes().to_vec().into();
    let options: StartOptions = parse_options(str::from_utf8(std::ops::Deref::deref(&text)).unwrap()).unwrap();
    Box::new(options.launch(workflow.into(), &text, Timestamp(0)).unwrap())
}

fn refusal<T>(reply: Result<T, Rejection>) -> Option<Code> {
    if let Err(Rejection::Refused(refusal)) = reply { Some(refusal.code) } else { None }
}

const COMPLETED: HistoryEventKind = HistoryEventKind::Ended(Ending::Completed(None));

impl Core {
    /// Returns a shard with the workflow `w`, which triggers on the event `e`.
    fn new() -> Self {
        let mut shard = Self::default();
        shard.deploy(vec![version("w", "v1", &["e"])]).unwrap();
        shard
    }

    /// Runs `work` as one commit.
    fn decide<T>(&mut self, work: impl FnOnce(&mut Decider) -> T) -> T {
        let mut buffer = CommitBuffer::default();
        let context = DecisionContext {
            now: self.now,
            position: self.position.next(),
            limits: &self.limits,
            is_silent: &|executor| self.silent.contains(&executor),
            random: &Digest::random,
            delays_starts: self.holds_starts,
        };
        let result =
            work(&mut Decider { state: &mut self.state, context, journal: &mut |event, _| buffer.push(event) });
        if let Some(commit) = buffer.finish(self.now) {
            self.position = self.position.next();
            self.journal.push(commit.into());
        }
        result
    }

    fn send<R: CommandWithReply>(&mut self, request: R) -> R::Reply {
        codec::decode(&codec::encode(&self.decide(|decider| decider.decide(request.into())))).unwrap()
    }

    /// Sends an action as an ingress does, and repeats it with any lookup results that the engine asks for.
    fn submit(&mut self, mut action_request: ActionRequest) -> Result<ActionResult, Rejection> {
        loop {
            match self.send(action_request.clone()) {
                Err(Rejection::LookUp(lookup_request)) => action_request.lookup_result = self.look_up(lookup_request),
                reply => return reply,
            }
        }
    }

    /// Answers a lookup request as the recorder would.
    fn look_up(&self, lookup_request: LookupRequest) -> LookupResult {
        let mut store = State::default();
        let events = self.commits().into_iter().take(self.recorded).flat_map(|commit| commit.events);
        for event in events {
            store.apply(event, Position::default());
        }
        let latest = |id: &String| {
            store.find(&DEFAULT_ORGANIZATION, &Target::WorkflowId(id.clone())).map(|run| (run.id, run.status()))
        };
        LookupResult {
            position: Position::default().plus(self.recorded),
            idempotency_records: lookup_request
                .idempotency_records
                .into_iter()
                .map(|key| (key, store.idempotency_records.get(&key).cloned()))
                .collect(),
            workflow_ids: lookup_request.workflow_ids.iter().map(|id| (id.clone(), latest(id))).collect(),
            check_results: lookup_request.check_results,
            runs: lookup_request.runs.into_iter().map(|id| (id, store.run(id).map(Run::summary))).collect(),
        }
    }

    fn tick(&mut self, due: Due) {
        self.decide(|decider| decider.tick(due));
    }

    fn pass(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
        self.tick(Due::Timers);
    }

    fn commit(&mut self, event: JournalEvent) {
        self.decide(|decider| decider.emit(event));
    }

    /// Lets the recorder catch up, and enough time pass for everything to be forgotten that can be.
    fn record(&mut self) {
        self.now = self.now + Duration::from_secs(61);
        self.recorded = self.journal.len();
        self.state.forget(self.position, self.now);
    }

    fn deploy(&mut self, versions: Vec<Version>) -> Result<(), Refusal> {
        let deploy = Deploy { as_draft: true, as_published: true, versions, seen: self.position };
        self.act(Action::Deploy(deploy)).map(drop).map_err(|rejection| match rejection {
            Rejection::Refused(refusal) => refusal,
            other => panic!("{other:?}"),
        })
    }

    fn request_for(&self, id: RunId, action: Action) -> ActionRequest {
        let organization = DEFAULT_ORGANIZATION;
        let lookup_result = LookupResult::of_new(id.into(), self.position);
        ActionRequest {
            origin: Origin::Api,
            organization,
            id,
            key: id.into(),
            lookup_result,
            by: "key".into(),
            trace: None,
            batch: None,
            watch: false,
            action,
            idempotency: Default::default(),
        }
    }

    fn act(&mut self, action: Action) -> Result<ActionResult, Rejection> {
        self.submit(self.request_for(RunId::generate(), action))
    }

    fn start_of(&self, run: u8) -> ActionRequest {
        self.request_for(run_id(run), Action::Start(launch("w", "{}")))
    }

    fn trigger_of(&self, sequence: u8, event: &str) -> Trigger {
        Trigger {
            organization: DEFAULT_ORGANIZATION,
            message: TriggerMessage { stream: Timestamp(1), sequence: sequence.into() },
            published_at: self.now,
            event: event.into(),
            body: Document::new("null".into()),
            trigger: Value::null(),
            key: None,
            lookup_result: LookupResult::default(),
            trace: None,
            fault: None,
            fingerprint: None,
        }
    }

    fn start(&mut self, run: u8) {
        assert!(self.send(self.start_of(run)).unwrap().idempotency_record.created);
    }

    /// Starts a run and advances the clock by a microsecond, as a real decision does. Otherwise runs of the same
    /// instant would be queued in the order of their random ids.
    fn launch(&mut self, workflow: &str, options: &str) -> RunId {
        let run = self.act(Action::Start(launch(workflow, options))).unwrap().idempotency_record.runs[0];
        self.now.0 += 1;
        run
    }

    /// Claims the run unless it is already claimed, and reports the given events.
    fn execute(&mut self, id: RunId, events: &[HistoryEventKind]) {
        let dispatch = Dispatch { shard: 0, run: id, claim: self.get(id).claims + 1 };
        let holder = Holder { executor: NodeId(1), ticket: 0, edition: Holder::EDITION };
        self.send(Claim { pool: DEFAULT_POOL, dispatch, holder, exclusive: false, from: 0 });
        let Phase::Claimed { reported, .. } = self.get(id).phase else { panic!("not claimed: {:?}", self.get(id)) };
        self.send(self.report_of(id, holder, reported, events));
    }

    fn get(&self, id: RunId) -> &Run {
        self.state.run(id).unwrap()
    }

    fn history(&self, run: RunId) -> Vec<HistoryEvent> {
        let mut history = Vec::new();
        for event in self.commits().into_iter().flat_map(|commit| commit.events) {
            if let JournalEvent::Run { id, events, .. } = event
                && id == run
            {
                history.extend(events);
            }
        }
        history
    }

    /// Returns all the inbox messages that the run has received.
    fn inbox(&self, run: RunId) -> Vec<InboxMessage> {
        self.history(run)
            .into_iter()
            .filter_map(
                |event| if let HistoryEventKind::MessageReceived(message) = event.kind { Some(*message) } else { None },
            )
            .collect()
    }

    fn claim(&mut self, run: u8, claim: u32, executor: u64, exclusive: bool) -> Claimed {
        let holder = Holder { executor: NodeId(executor), ticket: claim.into(), edition: Holder::EDITION };
        self.send(Claim {
            pool: DEFAULT_POOL,
            dispatch: Dispatch { shard: 0, run: run_id(run), claim },
            holder,
            exclusive,
            from: 0,
        })
    }

    fn report_of(&self, run: RunId, holder: Holder, offset: u32, events: &[HistoryEventKind]) -> Report {
        Report {
            run,
            holder,
            offset,
            events: events.iter().map(|kind| HistoryEvent { at: self.now, kind: kind.clone() }).collect(),
        }
    }

    /// Reports as the holder that [`Self::claim`] makes from the same claim and executor numbers.
    fn report(&mut self, run: u8, (claim, executor): (u32, u64), offset: u32, events: &[HistoryEventKind]) -> Reported {
        self.send(self.report_of(
            run_id(run),
            Holder { executor: NodeId(executor), ticket: claim.into(), edition: Holder::EDITION },
            offset,
            events,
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

/// Returns what the recorder stores for a range of commits, when the store has the runs as of `stored` commits.
fn changes(commits: &[Commit], stretch: std::ops::Range<usize>, stored: usize) -> Snapshot {
    let mut records = State::default();
    let mut changes = Snapshot::default();
    for event in commits[..stored].iter().flat_map(|commit| &commit.events) {
        records.apply(event.clone(), Position::default());
    }
    for event in commits[stretch].iter().flat_map(|commit| &commit.events) {
        match event {
            JournalEvent::Run { id, .. } => changes.apply_run(records.run(*id).unwrap()),
            other => changes.apply(other),
        }
    }
    changes
}

/// Loads a state from stored snapshots, which are given oldest first.
fn load(parts: impl DoubleEndedIterator<Item = Snapshot>, position: Position) -> State {
    let mut state = State::after(position);
    let mut merger = Merger::default();
    for part in parts.rev() {
        state.load_runs(merger.take(codec::decode(&codec::encode(&part)).unwrap(), false));
    }
    state.load_rest(merger.finish(), position);
    state
}
