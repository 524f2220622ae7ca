//! Bytes that a release has stored must mean the same to every later one.
//!
//! Never edit a file in `schemas/samples`. When a type gains a field, give it its default in the values here.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bundle::{Bundle, Module, Place};
use crate::*;

const SAMPLES: &str = include_str!("../../../schemas/samples/format-1.txt");

fn stored(name: &str) -> Vec<u8> {
    let line = SAMPLES.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    hex::decode(line.unwrap_or_else(|| panic!("there is no sample named {name}"))).unwrap()
}

#[track_caller]
fn check<T: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug>(name: &str, value: T) {
    assert_eq!(codec::decode::<T>(&stored(name)).unwrap(), value);
}

const AT: Timestamp = Timestamp(1_800_000_000_000_000);

fn blob() -> BlobRef {
    BlobRef { id: Digest::of(&[b"blob"]), bytes: 70_000 }
}

fn history() -> Vec<Fact> {
    let (key, step) = (Some(Digest::of(&[b"key"])), StepId { name: "step".into(), occurrence: 2 });
    let error =
        Failure::new(Code::StepFailed, "Error", "message").with_details(Some("stack".into()), Some("{}".into()));
    let (error, source) = (Box::new(error), TryId { step: step.clone(), attempt: 3 });
    let acceptance = Acceptance {
        organization: "organization".into(),
        workflow: "workflow".into(),
        version: "version".into(),
        workflow_id: Some("id".into()),
        origin: Origin::Trigger,
        origin_ref: "event".into(),
        input: Value::Blob(blob()),
        trigger: Some(Value::null()),
        seed: Digest::of(&[b"seed"]),
        start_key: key,
        trace: Trace::parse("00-0123456789abcdef00000000000000a1-00f0000000000007-01"),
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
    };
    let steps = [
        StepFact::TryStarted { attempt: 1 },
        StepFact::EffectBegun { key },
        StepFact::EffectRefused { key: None },
        StepFact::TryFailed { attempt: 1, started_at: AT, error: error.clone(), retry_at: Timestamp(1) },
        StepFact::SleepStarted { until: AT },
        StepFact::Finished { kind: StepKind::Sleep, attempt: 1, started_at: AT, outcome: Ok(None) },
        StepFact::Finished { kind: StepKind::Run, attempt: 2, started_at: AT, outcome: Err(error.clone()) },
    ];
    let others = [
        FactKind::Claimed(Holder { executor: NodeId(6), ticket: 7 }),
        FactKind::Log(LogLine { source: Some(source), level: Level::Warn, message: "line".into() }),
        FactKind::Request(Box::new(request)),
        FactKind::Suspended(Wait { on: WaitingOn::Retry, until: Some(AT) }),
        FactKind::Woken,
        FactKind::HolderLost,
        FactKind::HandedBack,
        FactKind::Ended(Ending::Completed(Some(Value::null()))),
        FactKind::Ended(Ending::Failed(error.clone())),
        FactKind::Ended(Ending::Terminated(error)),
    ];
    let kinds = [FactKind::Accepted(Box::new(acceptance))]
        .into_iter()
        .chain(steps.map(|fact| FactKind::Step(step.clone(), fact)));
    kinds.chain(others).map(|kind| Fact { at: AT, kind }).collect()
}

fn events() -> Vec<Event> {
    let (id, organization, workflow) = (RunId::from_bytes([1; 16]), Name::from("organization"), Name::from("workflow"));
    let (code, triggers) = (Program::Script(blob()), vec![TriggerRule::Event("event".into())]);
    let version = Version { workflow: workflow.clone(), id: "version".into(), code, triggers, read_only: true };
    let (reason, body, trigger) = (Refusal::new(Code::InvalidJson, "why"), Value::Blob(blob()), Value::null());
    vec![
        Event::Lease(Some(NodeId(1))),
        Event::Rebuilt(Rebuild { recorded_until: Timestamp(1), at: AT, restored: true, settled: false }),
        Event::OrganizationAdded(Organization { name: organization.clone(), shard: 2 }),
        Event::KeyAdded(Box::new(ApiKey::new(ApiKey::hash("secret"), organization.clone(), Role::Admin))),
        Event::VersionAdded { organization: organization.clone(), version: Box::new(version) },
        Event::VersionPublished {
            organization: organization.clone(),
            workflow: workflow.clone(),
            version: "version".into(),
            at: AT,
        },
        Event::WorkflowPaused { organization: organization.clone(), workflow, paused: true },
        Event::TriggerTaken { organization: organization.clone(), message: TriggerMessage { stream: AT, sequence: 3 } },
        Event::DeadLetter(Box::new(DeadLetter {
            id,
            organization,
            at: AT,
            event: "event".into(),
            reason,
            body,
            trigger,
        })),
        Event::Run { id, index: 0, facts: history() },
    ]
}

#[test]
fn format_1_is_read() {
    let history = history();
    let mut run = Run::begin(RunId::from_bytes([1; 16]), &history[0]).unwrap();
    let records = history.iter().map(|fact| {
        run.apply(fact);
        // How facts are weighed may change.
        Run { size: HistorySize { events: 1, bytes: 2, blob_bytes: 3 }, ..run.clone() }
    });
    let records: Vec<Run> = records.collect();
    check("runs", [8, 11, 17].map(|index| records[index].clone()));

    let mut snapshot = Snapshot::default();
    events().iter().for_each(|event| snapshot.note(event));
    [0, 17].into_iter().for_each(|index| snapshot.note_run(&records[index]));
    check("snapshot", snapshot);

    let position = Position { generation: 1, sequence: 2 };
    check("positions", (Checkpoint { position, at: AT }, SnapshotRef { position, whole: true, blob: blob() }));
    let places = vec![(Place { line: 1, column: 2 }, Place { line: 3, column: 4 })];
    let module = Module { code: "code".into(), imports: [("./b".into(), "b.ts".into())].into(), places };
    check(
        "bundle",
        Bundle { entry: "a.ts".into(), modules: [("a.ts".into(), module)].into(), source_hash: "hash".into() },
    );

    let commit = Commit::decode(&stored("commit")).unwrap();
    assert_eq!((commit.at, commit.events), (AT, events()));
}

#[test]
fn a_newer_format_is_refused() {
    assert!(matches!(Commit::decode(&[codec::FORMAT + 1, 0]), Err(codec::DecodeError::UnknownFormat(_))));
}
