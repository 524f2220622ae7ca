//! Tests that the bytes which a release has stored mean the same to every later release.
//!
//! Never edit a file in `schemas/samples`. When a type gains a field, give the field its default in the values here.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bundle::{Bundle, FlowFile, Module, Place};
use crate::time::Span;
use crate::*;
use crate::{Cursor, NotDone, RunFilter, Target, Wanted};

const SAMPLES: &str = include_str!("../../../../schemas/samples/format-1.txt");

pub(crate) fn stored(name: &str) -> Vec<u8> {
    let line = SAMPLES.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    hex::decode(line.unwrap_or_else(|| panic!("there is no sample named {name}"))).unwrap()
}

#[track_caller]
fn check<T: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug>(name: &str, value: T) {
    assert_eq!(codec::decode::<T>(&stored(name)).unwrap(), value);
    check_across_releases(value);
}

/// Checks that both the current reader and the reader of release 0.1.0 can read the current encoding. The current
/// reader must also read it after a later release has added a field to every struct.
#[track_caller]
fn check_across_releases<T: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug>(value: T) {
    let bytes = codec::encode(&value);
    assert_eq!(codec::decode::<T>(&bytes).unwrap(), value);
    assert_eq!(rmp_serde::from_slice::<T>(&bytes[1..]).unwrap(), value);

    let mut tree = rmpv::decode::read_value(&mut &bytes[1..]).unwrap();
    add_field_to_every_struct(&mut tree);
    let mut later = vec![codec::FORMAT];
    rmpv::encode::write_value(&mut later, &tree).unwrap();
    assert!(later.len() > bytes.len());
    assert_eq!(codec::decode::<T>(&later).unwrap(), value);
}

fn add_field_to_every_struct(value: &mut rmpv::Value) {
    match value {
        rmpv::Value::Array(items) => {
            for item in items {
                add_field_to_every_struct(item);
            }
        }
        rmpv::Value::Map(entries) => {
            for (_, value) in entries.iter_mut() {
                add_field_to_every_struct(value);
            }
            if entries.first().is_some_and(|(key, _)| key.as_u64() == Some(0)) {
                let added = rmpv::Value::Array(vec!["added".into(), rmpv::Value::Map(vec![(0.into(), 1.5.into())])]);
                entries.push((100.into(), added));
            }
        }
        _ => {}
    }
}

const AT: Timestamp = Timestamp(1_800_000_000_000_000);

fn blob() -> BlobRef {
    BlobRef { id: Digest::of(&[b"blob"]), bytes: 70_000 }
}

fn history() -> Vec<Fact> {
    let key = Some(Digest::of(&[b"key"]));
    let step = StepId { name: "step".into(), occurrence: 2, undo: false };
    let error =
        Failure::new(Code::StepFailed, "Error", "message").with_details(Some("stack".into()), Some("{}".into()));
    let error = Box::new(error);
    let source = TryId { step: step.clone(), attempt: 3 };
    let other = RunId::from_bytes([2; 16]);
    let signal = Signal::new("signal".into(), Value::null());
    let terms = Terms {
        has_continued: false,
        given: options(),
        options: options(),
        first_run: Some(other),
        original_run: None,
        previous_run: Some(RunId::from_bytes([3; 16])),
        chain_began: Some(Timestamp(4)),
        retries: 5,
        not_before: Some(Timestamp(6)),
        parent: Some(RunId::from_bytes([7; 16])),
        inherits: Some(Inheritance { from: other, keeps: Keeps::Results(Some(step.clone())), resend: false }),
        listens: true,
        continues: false,
        keys: LineKeys { concurrency: "a".into(), throttle: "b".into(), exempt: true, unlined: true },
        plan: Plan::built_in().remove("free").map(Box::new),
        test: true,
        lineage: Lineage { workflows: vec!["earlier".into()], caught_by_any: true },
        inherited_signals: InheritedSignals::default(),
    };
    let acceptance = Acceptance {
        organization: "organization".into(),
        workflow: "workflow".into(),
        version: "version".into(),
        workflow_id: Some("id".into()),
        origin: Origin::Trigger,
        origin_ref: "event".into(),
        source: Source { input: Value::Blob(blob()), trigger: Some(Value::null()), seed: Digest::of(&[b"seed"]) },
        trace: Trace::parse("00-0123456789abcdef00000000000000a1-00f0000000000007-01"),
        terms: Some(Box::new(terms)),
    };
    let request = RequestRecord {
        source: source.clone(),
        method: "POST".into(),
        url: "url".into(),
        started_at: AT,
        status: Some(500),
        error: Some("error".into()),
        request_bytes: 4,
        response_bytes: 5,
        number: 0,
        effect: None,
        is_start: false,
    };
    let pattern = Pattern::new("event", r#"{"a.b": 1}"#).unwrap();
    let memo = Memo::from([("a".to_owned(), "1".into())]);
    let launch = Launch {
        workflow_id: Some("child".into()),
        options: options(),
        memo: memo.clone(),
        delay: Some(Span(Duration::from_secs(1))),
        signal: Some(signal.clone()),
        ..Launch::new("workflow".into(), Document::new("1".into()))
    };
    let commands = [
        Ask::Sleep { until: AT },
        Ask::Signal { until: None },
        Ask::Event { pattern: pattern.clone(), until: Some(AT) },
        Ask::Approval { message: Some("message".into()), data: Some(Value::null()), until: None },
        Ask::Child { launch: Box::new(launch), key, awaited: true, repeats: None },
        Ask::Emit { event: "event".into(), body: Document::new("2".into()) },
        Ask::Send { target: Target::WorkflowId("id".into()), signal: signal.clone() },
    ];
    let finish = |kind, outcome| {
        StepFact::Finished(Finish { kind, attempt: 2, started_at: AT, outcome, busy_micros: 3, writes: vec![] })
    };
    let steps = [
        StepFact::TryStarted { attempt: 1 },
        StepFact::EffectBegun(SideEffect { key, ..SideEffect::default() }),
        StepFact::EffectRefused { key: None },
        StepFact::TryFailed {
            attempt: 1,
            started_at: AT,
            error: error.clone(),
            retry_at: Timestamp(1),
            busy_micros: 2,
        },
        finish(StepKind::Sleep, Ok(None)),
        finish(StepKind::Undo, Err(error.clone())),
        StepFact::Undone { keys: key.into_iter().collect() },
    ];
    let update = Update { id: Digest::of(&[b"update"]), name: "update".into(), body: Value::null() };
    let checks = Examination { checks: vec![Check::Filter("input".into())], input: Value::null(), trigger: None };
    let lookup_request = Wanted {
        examination: Some(Box::new(checks)),
        judgements: vec![(update.id, Err("why".into()))],
        receipts: key.into_iter().collect(),
        workflow_ids: vec!["id".into()],
        runs: vec![other],
    };
    let answers = [
        Answer::Outcome(Ok(None)),
        Answer::Event { at: AT, body: Value::null() },
        Answer::Decided(Verdict {
            decision: Decision::Rejected,
            by: Some("key".into()),
            comment: Some("no".into()),
            at: AT,
        }),
        Answer::Again(NotDone::LookUp(lookup_request)),
    ];
    let messages = [
        Arrival::Signal(signal),
        Arrival::Update(update.clone()),
        Arrival::Cancel(error.clone()),
        Arrival::Stop(Ending::TimedOut(error.clone())),
    ];
    let awaited = [
        Awaited::Event(pattern),
        Awaited::Child { run: other, own: true, effects: None },
        Awaited::Approval { since: AT, place: 1 },
    ];
    let updates = [
        UpdateFact::Rejected { id: update.id, error: error.clone() },
        UpdateFact::Finished { id: update.id, outcome: Ok(None) },
        UpdateFact::Accepted(update),
    ];
    let wait = Wait {
        only_updates: false,
        on: WaitingOn::Retry,
        step: "step".into(),
        until: Some(AT),
        seen: 1,
        signals: true,
        kept_by: Some(NodeId(2)),
    };
    let heartbeat = Duration::from_secs(1);
    let timeout = Duration::from_secs(2);
    let spec = TaskOrder::new("queue", None, Some(heartbeat)).unwrap();
    let spec = TaskOrder { timeout, attempt: 3, idempotency_key: "key".into(), progress: Some("4".into()), ..spec };
    let lease = Some(TaskLease { place: 2, since: AT, poll: other.into(), worker: "worker".into(), cancelled: true });
    let open = OpenTask {
        idempotent: false,
        queue: "queue".into(),
        place: 1,
        since: Timestamp(3),
        input_bytes: 4,
        heartbeat,
        timeout,
        lease,
    };
    let others = [
        FactKind::Claimed(Holder { executor: NodeId(6), ticket: 7, edition: 0 }),
        FactKind::Log(LogLine { source: Some(source), level: Level::Warn, message: "line".into() }),
        FactKind::Request(Box::new(request)),
        FactKind::Suspended(wait),
        FactKind::Woken,
        FactKind::HolderLost,
        FactKind::HandedBack,
        FactKind::AwaitedBy(Awaiter { run: other, step: step.clone() }),
        FactKind::Resumed,
        FactKind::Paused,
        FactKind::CancelSeen { calls: 1 },
        FactKind::Undoable,
        FactKind::Admitted,
        FactKind::Lined(Gate::Throttle),
        FactKind::Computed(Duration::from_secs(1)),
        FactKind::Step {
            step: step.clone(),
            fact: StepFact::TurnAsked { key: other.into(), spacing: Duration::from_secs(1) },
        },
        FactKind::Arrived(Box::new(Arrival::Answer { step: step.clone(), answer: Answer::Turn(AT) })),
        FactKind::Unwinding { ending: Ending::Cancelled(error.clone()), calls: 2 },
        FactKind::Kept(Box::new(FactKind::Woken)),
        FactKind::Inherited,
        FactKind::Step {
            step: step.clone(),
            fact: StepFact::Asked { ask: Box::new(Ask::Task(Box::new(spec))), evidence: None },
        },
        FactKind::Registered(Box::new(Pending {
            step: step.clone(),
            until: None,
            what: Awaited::Task(Box::new(open)),
        })),
        FactKind::Progress { step: step.clone(), json: "1".into() },
        FactKind::Step { step: step.clone(), fact: StepFact::Withdrawn },
        FactKind::Arrived(Box::new(Arrival::Answer {
            step: step.clone(),
            answer: Answer::Threw { error: error.clone(), retry: Retry::At(AT) },
        })),
        FactKind::Arrived(Box::new(Arrival::Answer {
            step: step.clone(),
            answer: Answer::Lost { worker: "worker".into(), timed_out: true },
        })),
        FactKind::Pinned(memo.clone()),
        FactKind::Step { step: step.clone(), fact: finish(StepKind::Respond, Ok(None)) },
        FactKind::Memo(memo),
        FactKind::Followed(other),
    ];
    let endings = [
        Ending::Completed(Some(Value::null())),
        Ending::ContinuedAsNew(Value::null()),
        Ending::TimedOut(error.clone()),
        Ending::Terminated(error.clone()),
        Ending::Failed(error),
    ];
    let issued = commands.map(|command| StepFact::Asked { ask: Box::new(command), evidence: None });
    let kinds = [FactKind::Accepted(Box::new(acceptance))]
        .into_iter()
        .chain(issued.into_iter().chain(steps).map(|fact| FactKind::Step { step: step.clone(), fact }))
        .chain(
            answers
                .map(|answer| Arrival::Answer { step: step.clone(), answer })
                .into_iter()
                .chain(messages)
                .map(Box::new)
                .map(FactKind::Arrived),
        )
        .chain(
            awaited.map(|what| FactKind::Registered(Box::new(Pending { step: step.clone(), until: Some(AT), what }))),
        )
        .chain(updates.map(Box::new).map(FactKind::Update));
    kinds.chain(others).chain(endings.map(FactKind::Ended)).map(|kind| Fact { at: AT, kind }).collect()
}

fn options() -> RunOptions {
    let span = |seconds| Some(Span(Duration::from_secs(seconds)));
    RunOptions {
        conflict: Some(ConflictPolicy::UseExisting),
        reuse: Some(ReusePolicy::RejectDuplicate),
        retry: Some(RetryPolicy {
            initial_interval: span(1),
            backoff_coefficient: Some(1.5),
            maximum_interval: span(2),
            maximum_attempts: Some(3),
        }),
        cron: Some(Box::new(Cron { expression: "0 9 * * *".into(), timezone: "UTC".into() })),
        execution_timeout: span(4),
        run_timeout: span(5),
        active_timeout: span(6),
        task_timeout: span(7),
        priority: Some(-8),
    }
}

fn state_key() -> StateKey {
    StateKey { organization: "organization".into(), workflow: "workflow".into(), key: "key".into() }
}

fn rule(rhythm: Rhythm) -> ScheduleRule {
    ScheduleRule { name: "schedule".into(), rhythm, input: "1".into(), catch_up: CatchUp::All }
}

fn schedule() -> Schedule {
    let rule = rule(Rhythm::Every(time::Span(Duration::from_secs(1))));
    let mut schedule = Schedule::new("organization".into(), "workflow".into(), rule, AT);
    schedule.skip_until(schedule.next, "reason");
    Schedule {
        hitch: Some(Hitch { reason: "reason".into(), tries: 1, retry_at: AT, look_up: Some("id".into()) }),
        last_run: Some(ScheduledRun { id: RunId::from_bytes([1; 16]), scheduled_at: AT }),
        ..schedule
    }
}

fn events() -> Vec<Event> {
    let id = RunId::from_bytes([1; 16]);
    let organization = Name::from("organization");
    let workflow = Name::from("workflow");
    let triggers = vec![TriggerRule {
        event: "event".into(),
        signal: Some("signal".into()),
        start: true,
        filter: Some(Check::Filter("input".into())),
    }];
    let workflow_id = Template::try_from("{input.id}".to_owned()).ok();
    let definition = Definition {
        step_defaults: None,
        name: workflow.clone(),
        triggers,
        read_only: true,
        workflow_id,
        options: options(),
        listens: false,
        concurrency: parse_options(r#"{"limit": 1, "key": "k", "whenFull": "refuse"}"#).ok(),
        throttle: parse_options(r#"{"limit": 2, "period": "3s"}"#).ok(),
        schedules: vec![rule(Rhythm::Cron(*options().cron.unwrap()))],
        description: Some("description".into()),
        input_schema: Some(Check::Schema("{}".into())),
        webhook: parse_options(r#"{"signature": {"scheme": "stripe", "secret": "SECRET"}, "wait": "1s"}"#).ok(),
        is_flow: true,
        unnamed_steps: None,
    };
    let version = Version { id: "version".into(), code: Program::Script(blob()), definition };
    let filter = RunFilter {
        status: Some(Status::Failed),
        parent_run_id: Some(id),
        until: Some(AT),
        include_test: Some(true),
        ..RunFilter::default()
    };
    let job = BatchJob {
        id,
        organization: organization.clone(),
        order: BatchOrder {
            action: BatchAction::Reset,
            filter,
            version: VersionChoice::Published,
            rate: 1,
            reason: None,
            resend: false,
        },
        by: "key".into(),
        status: BatchStatus::Stopped,
        started_at: Timestamp(2),
        changed_at: AT,
        worker: Some(NodeId(3)),
        cursor: Some(Cursor { at: AT, id }),
        looked_at: 4,
        done: 5,
        last_skip: Some("why".into()),
    };
    let document = Document { value: Value::Blob(blob()), outline: Some("{}".into()) };
    let broadcast = Broadcast { at: AT, organization: organization.clone(), event: "event".into(), body: document };
    let reason = Refusal::new(Code::InvalidJson, "why");
    let body = Value::Blob(blob());
    let trigger = Value::null();
    let listening = Some(Listening { run_id: id, until: AT });
    let controls = Controls {
        draft: "version".into(),
        off: true,
        webhook_token: Some(id.into()),
        listening,
        ..Controls::default()
    };
    vec![
        Event::Lease(Some(NodeId(1))),
        Event::Rebuilt(Rebuild { recorded_until: Timestamp(1), at: AT, restored: true, settled: false }),
        Event::OrganizationAdded(Organization { name: organization.clone(), shard: 2 }),
        Event::KeyAdded(Box::new(ApiKey::new(ApiKey::hash("secret"), organization.clone(), Role::Admin))),
        Event::VersionAdded { organization: organization.clone(), version: Box::new(version), at: AT },
        Event::WorkflowSet { organization: organization.clone(), workflow: workflow.clone(), controls },
        Event::OutputsPinned {
            organization: organization.clone(),
            workflow: workflow.clone(),
            pins: [("step".into(), "1".into())].into(),
        },
        Event::VersionPublished {
            organization: organization.clone(),
            workflow: workflow.clone(),
            version: "version".into(),
            at: AT,
        },
        Event::WorkflowPaused { organization: organization.clone(), workflow, paused: true },
        Event::TriggerTaken { organization: organization.clone(), message: TriggerMessage { stream: AT, sequence: 3 } },
        Event::DeadLetter(Box::new(DeadLetter {
            signal: None,
            id,
            organization,
            at: AT,
            event: "event".into(),
            reason,
            body,
            trigger,
            workflow: Some("workflow".into()),
        })),
        Event::Receipt {
            key: id.into(),
            at: AT,
            lasting: true,
            receipt: Receipt { runs: vec![id], created: true, woken: 1, place: 2, ..Receipt::default() },
        },
        Event::Broadcast(Box::new(broadcast)),
        Event::State { key: state_key(), change: Change::Add(1.5) },
        Event::State { key: state_key(), change: Change::Set(Some("1".into())) },
        Event::Paced { key: id.into(), at: Timestamp(1), next: AT },
        Event::OrganizationSet {
            organization: "organization".into(),
            settings: parse_options(r#"{"concurrency": 1, "plan": "pro", "pool": "own"}"#).unwrap(),
        },
        Event::Schedule(Box::new(schedule())),
        Event::ScheduleDropped(ScheduleId::default()),
        Event::VersionUse(VersionUse {
            organization: "organization".into(),
            workflow: "workflow".into(),
            version: "version".into(),
            usage: Usage::Idle(AT),
        }),
        Event::KeyRevoked(Digest::of(&[b"revoked"])),
        Event::NatsUserSet(NatsUser {
            unconfirmed: false,
            organization: "organization".into(),
            account: 1,
            password_hash: id.into(),
        }),
        Event::SecretSet(Box::new(Secret {
            organization: "organization".into(),
            name: "SECRET".into(),
            sealed: Some("sealed".into()),
            at: AT,
        })),
        Event::Batch(Box::new(job)),
        Event::BatchDropped(RunId::from_bytes([2; 16])),
        Event::Run { id, index: 0, facts: history() },
    ]
}

#[test]
fn format_1_is_read() {
    let history = history();
    let mut run = Run::begin(RunId::from_bytes([1; 16]), &history[0]).unwrap();
    let records = history.iter().map(|fact| {
        run.apply(fact);
        // The sizes are fixed here, because the way history events are weighed may change.
        let mut record = Run { size: HistorySize { events: 1, bytes: 2, blob_bytes: 3 }, ..run.clone() };
        // The release that wrote the samples kept no summary of effects, and no counts of the inbox.
        record.changes = Changes::Untracked;
        record.effects = None;
        record.ties_mut().inbox = InboxCounts::default();
        record
    });
    let records: Vec<Run> = records.collect();
    let open = &records[records.len() - 6];
    let closed = &records[records.len() - 1];
    check("runs", [&records[0], &records[29], &records[32], open, closed].map(Run::clone));

    let mut snapshot = Snapshot::default();
    for journal_event in &events() {
        snapshot.note(journal_event);
    }
    snapshot.note_run(open);
    snapshot.note_run(closed);
    check("snapshot", snapshot);

    let position = Position { generation: 1, sequence: 2 };
    let reference = SnapshotRef { position, whole: true, blob: blob(), pages: Vec::new() };
    check("positions", (Checkpoint { position, at: AT }, reference));
    let entry = |value| Cell { id: state_key().cell(), position, expires: Some(AT), content: value };
    check(
        "cells",
        [Content::State { key: state_key(), json: Some("1".into()) }, Content::Receipt(Receipt::default())].map(entry),
    );
    let source_map = vec![(Place { line: 1, column: 2 }, Place { line: 3, column: 4 })];
    let module = Module { code: "code".into(), imports: [("./b".into(), "b.ts".into())].into(), places: source_map };
    check(
        "bundle",
        Bundle {
            entry: "a.ts".into(),
            modules: [("a.ts".into(), module)].into(),
            source_hash: "hash".into(),
            flow: Some(FlowFile { text: "text".into(), plan: "plan".into() }),
        },
    );

    let commit = Commit::decode(&stored("commit")).unwrap();
    assert_eq!((commit.at, commit.events), (AT, events()));
    check_across_releases(events());
}

#[test]
fn a_newer_format_is_refused() {
    assert!(matches!(Commit::decode(&[codec::FORMAT + 1, 0]), Err(codec::DecodeError::UnknownFormat(_))));
}
