//! Tests of retention that every store must pass.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use stepwell_model::RunFilter;
use stepwell_model::messages::ResetOrRerun;
use stepwell_model::*;

use super::{Queue, sweep};
use crate::conformance::{fresh, on_every_store};
use crate::samples::*;
use crate::{Batch, RunChange, Store};

on_every_store!(
    a_payload_expires_before_the_rest_of_its_run,
    a_blob_is_deleted_after_its_last_reference,
    a_run_is_retained_until_its_successor_has_inherited,
    code_stays_while_any_version_has_it,
    a_deletion_never_hides_a_later_write_of_a_chunk,
    a_late_write_brings_no_expired_run_back,
    dead_letters_events_and_deleted_state_expire,
);

/// With these settings, the grace period is 10 seconds.
const RETENTION: Retention = Retention { runs: Duration::from_secs(1000), payloads: Duration::from_secs(100) };

/// Returns a time relative to the test's first call, because chunks and stripes use the wall clock.
fn at(seconds: u64) -> Timestamp {
    thread_local!(static START: Timestamp = Timestamp::now());
    START.with(|start| *start) + Duration::from_secs(seconds)
}

async fn sweep_at(store: &dyn Store, seconds: u64) {
    while sweep(store, RETENTION, at(seconds)).await.unwrap().more {}
}

/// Sweeps through every stage of a deletion, which takes 30 seconds.
async fn sweep_all_stages(store: &dyn Store, seconds: u64) {
    for stage in 0..4 {
        sweep_at(store, seconds + 10 * stage).await;
    }
}

async fn blob(store: &dyn Store) -> BlobRef {
    let bytes = Bytes::from(vec![7; BlobRef::CHUNK_BYTES + 1]);
    let (blob, chunks) = BlobRef::split(Digest::random(), &DEFAULT_ORGANIZATION, &bytes);
    store.write_chunks(chunks).await.unwrap();
    blob
}

/// Returns, for each blob, how many of its two chunks the store has.
async fn chunks<const N: usize>(store: &dyn Store, blobs: [BlobRef; N]) -> [usize; N] {
    let mut counts = [0; N];
    for (count, blob) in counts.iter_mut().zip(blobs) {
        for chunk in blob.chunks(&DEFAULT_ORGANIZATION) {
            *count += usize::from(store.chunk(chunk).await.unwrap().is_some());
        }
    }
    counts
}

fn started(number: u32, change: impl FnOnce(&mut Acceptance)) -> RunChange {
    let mut events = accepted(number, "w", at(0)).events;
    let HistoryEventKind::Accepted(acceptance) = &mut events[0].kind else { unreachable!() };
    change(acceptance);
    RunChange { run: Run::of_history(id(number), &events).unwrap(), events }
}

fn ended(run: &Run, seconds: u64, ending: Ending) -> RunChange {
    let mut run = run.clone();
    let event = HistoryEvent { at: at(seconds), kind: HistoryEventKind::Ended(ending) };
    run.apply(&event);
    RunChange { run, events: vec![event] }
}

async fn runs_exist<const N: usize>(store: &dyn Store, numbers: [u32; N]) -> Vec<bool> {
    store.runs(numbers.map(id).into()).await.unwrap().iter().map(Option::is_some).collect()
}

fn checkpoint(sequence: u64) -> Checkpoint {
    Checkpoint { position: Position { generation: 0, sequence }, at: at(0) }
}

async fn a_payload_expires_before_the_rest_of_its_run(url: &str) {
    let store = &*fresh(url).await;
    let secret = || Value::Inline("\"secret\"".into());
    let with_secrets = |run: &mut Acceptance| (run.source.input, run.source.trigger) = (secret(), Some(secret()));
    let runs = write_runs(store, vec![started(1, with_secrets), started(2, with_secrets)]).await;
    let reset_record = KvEntry {
        id: ResetOrRerun::record_key(id(1)),
        value: KvValue::IdempotencyRecord(IdempotencyRecord::default()),
        ..kv_entry(0, 1, "")
    };
    let end = ended(&runs[0], 50, Ending::ContinuedAsNew(secret()));
    write(store, Batch { runs: vec![end], kv_entries: vec![reset_record.clone()], ..Batch::default() }).await;
    let values = async |number| -> Vec<Value> {
        store.history(id(number), 0).await.unwrap().iter().flat_map(|event| event.kind.values().cloned()).collect()
    };

    sweep_at(store, 159).await;
    assert_eq!(values(1).await, [secret(), secret(), secret()]);
    sweep_at(store, 160).await;
    assert_eq!(values(1).await, [Value::EXPIRED; 3]);
    sweep_at(store, 1059).await;
    assert_eq!(runs_exist(store, [1, 2]).await, [true, true]);
    assert_eq!(store.kv_entries(vec![reset_record.id]).await.unwrap(), [Some(reset_record.clone())]);
    sweep_at(store, 1060).await;
    assert_eq!(store.history(id(1), 0).await.unwrap(), []);
    assert_eq!(store.kv_entries(vec![reset_record.id]).await.unwrap(), [None]);

    sweep_all_stages(store, 5000).await;
    assert_eq!(values(2).await, [secret(), secret()]);
    assert_eq!(pages(store, 9, &RunFilter::default()).await, [[runs[1].clone()]]);
    write_runs(store, vec![ended(&runs[1], 5000, Ending::Completed(None))]).await;
    sweep_all_stages(store, 7000).await;
    assert_eq!(runs_exist(store, [1, 2]).await, [false, false]);
    for queue in Queue::ALL {
        assert!(store.cleanup_batches(queue, at(100_000), 9).await.unwrap().is_empty(), "{queue:?}");
    }
}

async fn a_blob_is_deleted_after_its_last_reference(url: &str) {
    let store = &*fresh(url).await;
    let all @ [shared, input, output, _unused] =
        [blob(store).await, blob(store).await, blob(store).await, blob(store).await];
    let with = |blob| move |run: &mut Acceptance| run.source.input = Value::Blob(blob);
    let runs =
        write_runs(store, vec![started(1, with(shared)), started(2, with(shared)), started(3, with(input))]).await;
    let completed_with = |run, blob| ended(run, 0, Ending::Completed(Some(Value::Blob(blob))));
    write_runs(store, vec![completed_with(&runs[0], shared), completed_with(&runs[2], output)]).await;
    // The first check of a chunk deletes nothing, however late it is.
    sweep_at(store, 200).await;
    assert_eq!(chunks(store, all).await, [2, 2, 2, 2]);
    sweep_all_stages(store, 210).await;
    assert_eq!(chunks(store, all).await, [2, 0, 2, 0]);
    sweep_all_stages(store, 1010).await;
    assert_eq!(chunks(store, all).await, [2, 0, 0, 0]);
    write_runs(store, vec![ended(&runs[1], 2000, Ending::Completed(None))]).await;
    sweep_all_stages(store, 2110).await;
    assert_eq!(chunks(store, all).await, [0, 0, 0, 0]);
}

async fn a_run_is_retained_until_its_successor_has_inherited(url: &str) {
    let store = &*fresh(url).await;
    let inheriting_from = |from| {
        let inherits = Some(Inheritance { from: id(from), scope: InheritanceScope::UnreadSignals, resend: false });
        move |run: &mut Acceptance| {
            run.parameters = Some(Box::new(StartParameters { inherits, ..StartParameters::default() }))
        }
    };
    // The second run ends before it has inherited, so the third run needs both earlier runs.
    let runs =
        write_runs(store, vec![started(1, |_| {}), started(2, inheriting_from(1)), started(3, inheriting_from(2))])
            .await;
    let result = blob(store).await;
    let ends = [Ending::Completed(Some(Value::Blob(result))), Ending::Completed(None)];
    write_runs(store, runs.iter().zip(ends).map(|(run, ending)| ended(run, 0, ending)).collect()).await;
    for seconds in [2000, 3000] {
        sweep_all_stages(store, seconds).await;
    }
    assert_eq!((runs_exist(store, [1, 2, 3]).await, chunks(store, [result]).await), (vec![true; 3], [2]));
    write_runs(store, vec![then(&runs[2], vec![HistoryEventKind::InheritanceCompleted])]).await;
    for seconds in [4000, 5000] {
        sweep_all_stages(store, seconds).await;
    }
    assert_eq!((runs_exist(store, [1, 2, 3]).await, chunks(store, [result]).await), (vec![false, false, true], [0]));
}

async fn write_events(store: &dyn Store, sequence: u64, events: &[JournalEvent]) {
    let mut batch = Batch { checkpoint: checkpoint(sequence), ..Batch::default() };
    for event in events {
        batch.retention_changes.add_journal_event(event, batch.checkpoint.position, at(0));
    }
    write(store, batch).await;
}

async fn code_stays_while_any_version_has_it(url: &str) {
    let store = &*fresh(url).await;
    let blob = blob(store).await;
    let code = Program::Script(blob);
    let organization = || DEFAULT_ORGANIZATION;
    let added = |name: &str| {
        let definition = Definition { name: name.into(), ..Definition::default() };
        JournalEvent::VersionAdded {
            at: time(0),
            organization: organization(),
            version: Box::new(Version { id: "v".into(), code, definition }),
        }
    };
    let dropped = |name: &str| {
        let (workflow, version) = (name.into(), "v".into());
        JournalEvent::VersionUse(VersionUse {
            organization: organization(),
            workflow,
            version,
            usage: Usage::Dropped(code),
        })
    };
    let steps = [
        (vec![added("a"), added("b")], 2),
        (vec![dropped("a")], 2),
        (vec![dropped("b"), added("b")], 2),
        (vec![dropped("b")], 0),
    ];
    for (step, (events, left)) in (1..).zip(steps) {
        write_events(store, 5 * step, &events).await;
        sweep_all_stages(store, 200 * step).await;
        assert_eq!(chunks(store, [blob]).await, [left], "after {events:?}");
    }
}

async fn a_deletion_never_hides_a_later_write_of_a_chunk(url: &str) {
    let store = &*fresh(url).await;
    let chunk = ChunkId { organization: DEFAULT_ORGANIZATION, blob: Digest::random(), index: 0 };
    let put = async || store.write_chunks(vec![(chunk.clone(), "code".into())]).await.unwrap();
    let survives = async |time| {
        store.delete_chunks_as_of(vec![(chunk.clone(), time)]).await.unwrap();
        store.chunk(chunk.clone()).await.unwrap().is_some()
    };
    put().await;
    let first = Timestamp::now();
    assert!(store.chunk(chunk.clone()).await.unwrap().is_some());
    put().await;
    assert!(survives(first).await);
    let second = Timestamp::now();
    assert!(!survives(second).await);
    put().await;
    assert!(survives(second).await);
}

async fn a_late_write_brings_no_expired_run_back(url: &str) {
    let store = &*fresh(url).await;
    let input = blob(store).await;
    let runs = vec![started(1, |run| run.source.input = Value::Blob(input))];
    let first: Arc<Batch> = write(store, Batch { checkpoint: checkpoint(1), runs, ..Batch::default() }).await;
    let runs = vec![ended(&first.runs[0].run, 0, Ending::Completed(None))];
    write(store, Batch { checkpoint: checkpoint(2), runs, ..Batch::default() }).await;
    sweep_at(store, 1010).await;
    store.write(first).await.unwrap();
    sweep_all_stages(store, 1020).await;
    assert_eq!((runs_exist(store, [1]).await, chunks(store, [input]).await), (vec![false], [0]));
    assert_eq!(pages(store, 9, &RunFilter::default()).await.concat(), []);
}

async fn dead_letters_events_and_deleted_state_expire(url: &str) {
    let store = &*fresh(url).await;
    let blobs @ [letter, event] = [blob(store).await, blob(store).await];
    let dead_letters = vec![DeadLetter {
        signal: None,
        workflow: None,
        id: id(1),
        organization: DEFAULT_ORGANIZATION,
        at: at(400),
        event: "e".into(),
        reason: Refusal::new(Code::InvalidJson, "why"),
        body: Value::Blob(letter),
        trigger: Value::null(),
    }];
    let deleted = |number| {
        let KvValue::State { key, .. } = kv_entry(number, 1, "").value else { unreachable!() };
        KvEntry { value: KvValue::State { key, json: None }, ..kv_entry(number, 1, "") }
    };
    let cells = vec![deleted(1), deleted(2)];
    write(store, Batch { checkpoint: checkpoint(1), dead_letters, kv_entries: cells, ..Batch::default() }).await;
    write(store, Batch { checkpoint: checkpoint(2), kv_entries: vec![kv_entry(2, 2, "again")], ..Batch::default() })
        .await;
    let body = Document { value: Value::Blob(event), outline: None };
    let broadcast = Broadcast { at: at(300), organization: DEFAULT_ORGANIZATION, event: "e".into(), body };
    write_events(store, 3, &[JournalEvent::Broadcast(Box::new(broadcast))]).await;
    let letters = async || store.list_dead_letters(listing("default", 9, None)).await.unwrap().items.len();

    sweep_all_stages(store, 330).await;
    assert_eq!(store.kv_entries([1, 2].map(digest).into()).await.unwrap(), [None, Some(kv_entry(2, 2, "again"))]);
    assert_eq!(chunks(store, blobs).await, [2, 2]);
    sweep_all_stages(store, 370).await;
    assert_eq!((letters().await, chunks(store, blobs).await), (1, [2, 0]));
    sweep_all_stages(store, 510).await;
    assert_eq!((letters().await, chunks(store, blobs).await), (0, [0, 0]));
}

/// The CQL store needs no sweep for these records, because it gives them a time to live.
#[tokio::test]
async fn sqlite_deletes_an_expired_idempotency_record() {
    let folder = tempfile::tempdir().unwrap();
    let store = &*fresh(&format!("sqlite://{}", folder.path().join("records").display())).await;
    let idempotency_record = KvEntry {
        expires: Some(at(50)),
        value: KvValue::IdempotencyRecord(IdempotencyRecord::default()),
        ..kv_entry(1, 1, "")
    };
    write(store, Batch { kv_entries: vec![idempotency_record.clone()], ..Batch::default() }).await;
    for (seconds, left) in [(59, Some(idempotency_record.clone())), (60, None)] {
        sweep_at(store, seconds).await;
        assert_eq!(store.kv_entries(vec![idempotency_record.id]).await.unwrap(), [left]);
    }
}
