//! Tests that the bytes which a release has stored mean the same to every later release.
//!
//! Never edit a file in `schemas/samples`. When a type gains a field, give the field its default in the values here.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bundle::{Bundle, FlowFile, Module, SourceLocation};
use crate::time::Span;
use crate::*;
use crate::{Cursor, LookupRequest, Rejection, RunFilter, Target};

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

fn history() -> Vec<HistoryEvent> {
    let key = Some(Digest::of(&[b"key"]));
    let step = StepId { name: "step".into(), occurrence: 2, undo: false };
    let error =
        Failure::new(Code::StepFailed, "Error", "message").with_details(Some("stack".into()), Some("{}".into()));
    let error = Box::new(error);
    let source = AttemptId { step: step.clone(), attempt: 3 };
    let other = RunId::from_bytes([2; 16]);
    let signal = Signal::new("signal".into(), Value::null());
    let parameters = StartParameters {
        has_continued: false,
        given_options: options(),
        options: options(),
        first_run: Some(other),
        original_run: None,
        previous_run: Some(RunId::from_bytes([3; 16])),
        chain_started_at: Some(Timestamp(4)),
        retries: 5,
        not_before: Some(Timestamp(6)),
        parent: Some(RunId::from_bytes([7; 16])),
        inherits: Some(Inheritance {
            from: other,
            scope: InheritanceScope::Results(Some(step.clone())),
            resend: false,
        }),
        listens: true,
        continues: false,
        queue_keys: QueueKeys { concurrency: "a".into(), throttle: "b".into(), exempt: true, skips_queues: true },
        plan: Plan::built_in().remove("free").map(Box::new),
        test: true,
        ancestry: TriggerAncestry { workflows: vec!["earlier".into()], matched_any_workflow: true },
        inherited_signals: InheritedSignals::default(),
    };
    let acceptance = Acceptance {
        organization: "organization".into(),
        workflow: "workflow".into(),
        version: "version".into(),
        workflow_id: Some("id".into()),
        origin: Origin::Trigger,
        origin_ref: "event".into(),
        source: RunInput { input: Value::Blob(blob()), trigger: Some(Value::null()), seed: Digest::of(&[b"seed"]) },
        trace: Trace::parse("00-0123456789abcdef00000000000000a1-00f0000000000007-01"),
        parameters: Some(Box::new(parameters)),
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
    let launch = StartSpec {
        workflow_id: Some("child".into()),
        options: options(),
        memo: memo.clone(),
        delay: Some(Span(Duration::from_secs(1))),
        signal: Some(signal.clone()),
        ..StartSpec::new("workflow".into(), Document::new("1".into()))
    };
    let commands = [
        StepCommand::Sleep { until: AT },
        StepCommand::Signal { until: None },
        StepCommand::Event { pattern: pattern.clone(), until: Some(AT) },
        StepCommand::Approval { message: Some("message".into()), data: Some(Value::null()), until: None },
        StepCommand::Child { launch: Box::new(launch), key, awaited: true, repeats: None },
        StepCommand::Emit { event: "event".into(), body: Document::new("2".into()) },
        StepCommand::Send { target: Target::WorkflowId("id".into()), signal: signal.clone() },
    ];
    let finish = |kind, outcome| {
        StepEvent::Finished(StepResult { kind, attempt: 2, started_at: AT, outcome, busy_micros: 3, writes: vec![] })
    };
    let steps = [
        StepEvent::AttemptStarted { attempt: 1 },
        StepEvent::EffectIntent(SideEffect { key, ..SideEffect::default() }),
        StepEvent::EffectRefused { key: None },
        StepEvent::AttemptFailed {
            attempt: 1,
            started_at: AT,
            error: error.clone(),
            retry_at: Timestamp(1),
            busy_micros: 2,
        },
        finish(StepKind::Sleep, Ok(None)),
        finish(StepKind::Undo, Err(error.clone())),
        StepEvent::Undone { keys: key.into_iter().collect() },
    ];
    let update = Update { id: Digest::of(&[b"update"]), name: "update".into(), body: Value::null() };
    let checks = CheckRequest { checks: vec![Check::Filter("input".into())], input: Value::null(), trigger: None };
    let lookup_request = LookupRequest {
        checks: Some(Box::new(checks)),
        check_results: vec![(update.id, Err("why".into()))],
        idempotency_records: key.into_iter().collect(),
        workflow_ids: vec!["id".into()],
        runs: vec![other],
    };
    let answers = [
        Answer::Outcome(Ok(None)),
        Answer::Event { at: AT, body: Value::null() },
        Answer::Decided(ApprovalResult {
            decision: Decision::Rejected,
            by: Some("key".into()),
            comment: Some("no".into()),
            at: AT,
        }),
        Answer::Rejected(Rejection::LookUp(lookup_request)),
    ];
    let messages = [
        InboxMessage::Signal(signal),
        InboxMessage::Update(update.clone()),
        InboxMessage::Cancel(error.clone()),
        InboxMessage::Stop(Ending::TimedOut(error.clone())),
    ];
    let awaited = [
        Awaited::Event(pattern),
        Awaited::Child { run: other, own: true, effects: None },
        Awaited::Approval { since: AT, index: 1 },
    ];
    let updates = [
        UpdateEvent::Rejected { id: update.id, error: error.clone() },
        UpdateEvent::Finished { id: update.id, outcome: Ok(None) },
        UpdateEvent::Accepted(update),
    ];
    let wait = Wait {
        only_updates: false,
        on: WaitingOn::Retry,
        step: "step".into(),
        until: Some(AT),
        seen: 1,
        signals: true,
        cached_by: Some(NodeId(2)),
    };
    let heartbeat = Duration::from_secs(1);
    let timeout = Duration::from_secs(2);
    let spec = TaskSpec::new("queue", None, Some(heartbeat)).unwrap();
    let spec = TaskSpec { timeout, attempt: 3, idempotency_key: "key".into(), progress: Some("4".into()), ..spec };
    let lease = Some(TaskLease { index: 2, since: AT, poll: other.into(), worker: "worker".into(), cancelled: true });
    let open = OpenTask {
        idempotent: false,
        queue: "queue".into(),
        index: 1,
        since: Timestamp(3),
        input_bytes: 4,
        heartbeat,
        timeout,
        lease,
    };
    let others = [
        HistoryEventKind::Claimed(Holder { executor: NodeId(6), ticket: 7, edition: 0 }),
        HistoryEventKind::Log(LogLine { source: Some(source), level: Level::Warn, message: "line".into() }),
        HistoryEventKind::Request(Box::new(request)),
        HistoryEventKind::Suspended(wait),
        HistoryEventKind::Woken,
        HistoryEventKind::HolderLost,
        HistoryEventKind::ClaimReleased,
        HistoryEventKind::AwaitedBy(Awaiter { run: other, step: step.clone() }),
        HistoryEventKind::Resumed,
        HistoryEventKind::Paused,
        HistoryEventKind::CancelSeen { calls: 1 },
        HistoryEventKind::Undoable,
        HistoryEventKind::Admitted,
        HistoryEventKind::Queued(AdmissionGate::Throttle),
        HistoryEventKind::CpuTimeUsed(Duration::from_secs(1)),
        HistoryEventKind::Step {
            step: step.clone(),
            event: StepEvent::RateSlotRequested { key: other.into(), spacing: Duration::from_secs(1) },
        },
        HistoryEventKind::MessageReceived(Box::new(InboxMessage::Answer {
            step: step.clone(),
            answer: Answer::RateSlot(AT),
        })),
        HistoryEventKind::Unwinding { ending: Ending::Cancelled(error.clone()), calls: 2 },
        HistoryEventKind::Inherited(Box::new(HistoryEventKind::Woken)),
        HistoryEventKind::InheritanceCompleted,
        HistoryEventKind::Step {
            step: step.clone(),
            event: StepEvent::CommandIssued {
                command: Box::new(StepCommand::Task(Box::new(spec))),
                lookup_result: None,
            },
        },
        HistoryEventKind::Registered(Box::new(Pending {
            step: step.clone(),
            until: None,
            what: Awaited::Task(Box::new(open)),
        })),
        HistoryEventKind::Progress { step: step.clone(), json: "1".into() },
        HistoryEventKind::Step { step: step.clone(), event: StepEvent::Withdrawn },
        HistoryEventKind::MessageReceived(Box::new(InboxMessage::Answer {
            step: step.clone(),
            answer: Answer::TaskFailed { error: error.clone(), retry: Retry::At(AT) },
        })),
        HistoryEventKind::MessageReceived(Box::new(InboxMessage::Answer {
            step: step.clone(),
            answer: Answer::TaskLost { worker: "worker".into(), timed_out: true },
        })),
        HistoryEventKind::Pinned(memo.clone()),
        HistoryEventKind::Step { step: step.clone(), event: finish(StepKind::Respond, Ok(None)) },
        HistoryEventKind::Memo(memo),
        HistoryEventKind::SuccessorStarted(other),
    ];
    let endings = [
        Ending::Completed(Some(Value::null())),
        Ending::ContinuedAsNew(Value::null()),
        Ending::TimedOut(error.clone()),
        Ending::Terminated(error.clone()),
        Ending::Failed(error),
    ];
    let issued = commands.map(|command| StepEvent::CommandIssued { command: Box::new(command), lookup_result: None });
    let kinds =
        [HistoryEventKind::Accepted(Box::new(acceptance))]
            .into_iter()
            .chain(
                issued
                    .into_iter()
                    .chain(steps)
                    .map(|history_event| HistoryEventKind::Step { step: step.clone(), event: history_event }),
            )
            .chain(
                answers
                    .map(|answer| InboxMessage::Answer { step: step.clone(), answer })
                    .into_iter()
                    .chain(messages)
                    .map(Box::new)
                    .map(HistoryEventKind::MessageReceived),
            )
            .chain(awaited.map(|what| {
                HistoryEventKind::Registered(Box::new(Pending { step: step.clone(), until: Some(AT), what }))
            }))
            .chain(updates.map(Box::new).map(HistoryEventKind::Update));
    kinds.chain(others).chain(endings.map(HistoryEventKind::Ended)).map(|kind| HistoryEvent { at: AT, kind }).collect()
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

fn rule(cadence: Cadence) -> ScheduleRule {
    ScheduleRule { name: "schedule".into(), cadence, input: "1".into(), catch_up: CatchUp::All }
}

fn schedule() -> Schedule {
    let rule = rule(Cadence::Every(time::Span(Duration::from_secs(1))));
    let mut schedule = Schedule::new("organization".into(), "workflow".into(), rule, AT);
    schedule.skip_until(schedule.next, "reason");
    Schedule {
        blocked: Some(BlockedTick { reason: "reason".into(), attempts: 1, retry_at: AT, look_up: Some("id".into()) }),
        last_run: Some(ScheduledRun { id: RunId::from_bytes([1; 16]), scheduled_at: AT }),
        ..schedule
    }
}

fn events() -> Vec<JournalEvent> {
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
        schedules: vec![rule(Cadence::Cron(*options().cron.unwrap()))],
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
        spec: BatchSpec {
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
        JournalEvent::Lease(Some(NodeId(1))),
        JournalEvent::Rebuilt(Rebuild { recorded_until: Timestamp(1), at: AT, restored: true, settled: false }),
        JournalEvent::OrganizationAdded(Organization { name: organization.clone(), shard: 2 }),
        JournalEvent::KeyAdded(Box::new(ApiKey::new(ApiKey::hash("secret"), organization.clone(), Role::Admin))),
        JournalEvent::VersionAdded { organization: organization.clone(), version: Box::new(version), at: AT },
        JournalEvent::WorkflowSet { organization: organization.clone(), workflow: workflow.clone(), controls },
        JournalEvent::OutputsPinned {
            organization: organization.clone(),
            workflow: workflow.clone(),
            pins: [("step".into(), "1".into())].into(),
        },
        JournalEvent::VersionPublished {
            organization: organization.clone(),
            workflow: workflow.clone(),
            version: "version".into(),
            at: AT,
        },
        JournalEvent::WorkflowPaused { organization: organization.clone(), workflow, paused: true },
        JournalEvent::TriggerTaken {
            organization: organization.clone(),
            message: TriggerMessage { stream: AT, sequence: 3 },
        },
        JournalEvent::DeadLetter(Box::new(DeadLetter {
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
        JournalEvent::IdempotencyRecord {
            key: id.into(),
            at: AT,
            lasting: true,
            idempotency_record: IdempotencyRecord {
                runs: vec![id],
                created: true,
                woken: 1,
                index: 2,
                ..IdempotencyRecord::default()
            },
        },
        JournalEvent::Broadcast(Box::new(broadcast)),
        JournalEvent::State { key: state_key(), change: StateChange::Add(1.5) },
        JournalEvent::State { key: state_key(), change: StateChange::Set(Some("1".into())) },
        JournalEvent::RateSlotTaken { key: id.into(), at: Timestamp(1), next: AT },
        JournalEvent::OrganizationSet {
            organization: "organization".into(),
            settings: parse_options(r#"{"concurrency": 1, "plan": "pro", "pool": "own"}"#).unwrap(),
        },
        JournalEvent::Schedule(Box::new(schedule())),
        JournalEvent::ScheduleDropped(ScheduleId::default()),
        JournalEvent::VersionUse(VersionUse {
            organization: "organization".into(),
            workflow: "workflow".into(),
            version: "version".into(),
            usage: Usage::Idle(AT),
        }),
        JournalEvent::KeyRevoked(Digest::of(&[b"revoked"])),
        JournalEvent::NatsUserSet(NatsUser {
            unconfirmed: false,
            organization: "organization".into(),
            account: 1,
            password_hash: id.into(),
        }),
        JournalEvent::SecretSet(Box::new(Secret {
            organization: "organization".into(),
            name: "SECRET".into(),
            encrypted: Some("sealed".into()),
            at: AT,
        })),
        JournalEvent::Batch(Box::new(job)),
        JournalEvent::BatchDropped(RunId::from_bytes([2; 16])),
        JournalEvent::Run { id, index: 0, events: history() },
    ]
}

#[test]
fn format_1_is_read() {
    let history = history();
    let mut run = Run::from_first_event(RunId::from_bytes([1; 16]), &history[0]).unwrap();
    let records = history.iter().map(|event| {
        run.apply(event);
        // The sizes are fixed here, because the way history events are weighed may change.
        let mut record = Run { size: HistorySize { events: 1, bytes: 2, blob_bytes: 3 }, ..run.clone() };
        // The release that wrote the samples kept no summary of effects, and no counts of the inbox.
        record.has_effects = HasEffects::Untracked;
        record.effects = None;
        record.state_mut().inbox = InboxCounts::default();
        record
    });
    let records: Vec<Run> = records.collect();
    let open = &records[records.len() - 6];
    let closed = &records[records.len() - 1];
    check("runs", [&records[0], &records[29], &records[32], open, closed].map(Run::clone));

    let mut snapshot = Snapshot::default();
    for journal_event in &events() {
        snapshot.apply(journal_event);
    }
    snapshot.apply_run(open);
    snapshot.apply_run(closed);
    check("snapshot", snapshot);

    let position = Position { generation: 1, sequence: 2 };
    let reference = SnapshotRef { position, whole: true, blob: blob(), pages: Vec::new() };
    check("positions", (Checkpoint { position, at: AT }, reference));
    let entry = |value| KvEntry { id: state_key().entry_id(), position, expires: Some(AT), value };
    check(
        "cells",
        [
            KvValue::State { key: state_key(), json: Some("1".into()) },
            KvValue::IdempotencyRecord(IdempotencyRecord::default()),
        ]
        .map(entry),
    );
    let source_map = vec![(SourceLocation { line: 1, column: 2 }, SourceLocation { line: 3, column: 4 })];
    let module = Module { code: "code".into(), imports: [("./b".into(), "b.ts".into())].into(), source_map };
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
fn limits_with_networks_are_read_across_releases() {
    let egress_allow = vec!["10.0.0.0/8".parse().unwrap(), "::1/128".parse().unwrap()];
    check_across_releases(Limits { egress_allow, ..Limits::default() });
}

#[test]
fn a_newer_format_is_refused() {
    assert!(matches!(Commit::decode(&[codec::FORMAT + 1, 0]), Err(codec::DecodeError::UnknownFormat(_))));
}

/// Without a tag of its own, a variant is stored under its Rust name, and renaming it would make old data unreadable.
#[test]
fn every_variant_has_a_tag() {
    let source = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut checked = 0;
    for file in walkdir::WalkDir::new(source).into_iter().map(Result::unwrap) {
        if !file.file_type().is_file() {
            continue;
        }
        let text = std::fs::read_to_string(file.path()).unwrap();
        for item in text.split("\n}\n").flat_map(|items| items.split("\n#[derive(").skip(1)) {
            let Some((attributes, variants)) = item.split_once(" enum ") else { continue };
            // The variants of an enum with `rename_all` are labels of the API, which the OpenAPI document fixes.
            if !attributes.contains("Deserialize") || attributes.contains("rename_all") {
                continue;
            }
            let starts_variant =
                |line: &&str| line.strip_prefix("    ").is_some_and(|rest| rest.starts_with(char::is_uppercase));
            let count = variants.lines().filter(starts_variant).count();
            assert_eq!(variants.matches("\n    #[serde(rename = ").count(), count, "enum {variants}");
            checked += count;
        }
    }
    assert!(checked > 100);
}
