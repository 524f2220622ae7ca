//! What every store must do with what expires.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use stepwell_model::action::Redo;
use stepwell_model::query::RunFilter;
use stepwell_model::*;

use super::{Queue, sweep};
use crate::conformance::{fresh, on_every_store};
use crate::samples::*;
use crate::{Batch, RunChange, Store};

on_every_store!(
    a_payload_goes_first_and_then_all_of_its_run,
    a_blob_goes_with_its_last_holder,
    a_run_stays_until_its_heir_has_inherited,
    code_stays_while_any_version_has_it,
    a_deletion_never_hides_a_later_write_of_a_chunk,
    a_late_write_brings_no_expired_run_back,
    dead_letters_events_and_deleted_state_go,
);

/// The grace is 10 seconds.
const RETENTION: Retention = Retention { runs: Duration::from_secs(1000), payloads: Duration::from_secs(100) };

/// From the test's first call, since chunks and stripes go by the time of day.
fn at(seconds: u64) -> Timestamp {
    thread_local!(static BEGAN: Timestamp = Timestamp::now());
    BEGAN.with(|began| *began) + Duration::from_secs(seconds)
}

async fn sweep_at(store: &dyn Store, seconds: u64) {
    while sweep(store, RETENTION, at(seconds)).await.unwrap().more {}
}

/// Through every stage of a deletion, which takes 30 seconds.
async fn settle(store: &dyn Store, seconds: u64) {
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

/// How many of its two chunks the store has of each.
async fn chunks<const N: usize>(store: &dyn Store, blobs: [BlobRef; N]) -> [usize; N] {
    let mut counts = [0; N];
    for (count, blob) in counts.iter_mut().zip(blobs) {
        for chunk in blob.chunks(&DEFAULT_ORGANIZATION) {
            *count += usize::from(store.chunk(chunk).await.unwrap().is_some());
        }
    }
    counts
}

fn begun(number: u32, change: impl FnOnce(&mut Acceptance)) -> RunChange {
    let mut facts = accepted(number, "w", at(0)).facts;
    let FactKind::Accepted(acceptance) = &mut facts[0].kind else { unreachable!() };
    change(acceptance);
    RunChange { run: Run::of_history(id(number), &facts).unwrap(), facts }
}

fn ended(run: &Run, seconds: u64, ending: Ending) -> RunChange {
    let (mut run, fact) = (run.clone(), Fact { at: at(seconds), kind: FactKind::Ended(ending) });
    run.apply(&fact);
    RunChange { run, facts: vec![fact] }
}

async fn are_there<const N: usize>(store: &dyn Store, numbers: [u32; N]) -> Vec<bool> {
    store.runs(numbers.map(id).into()).await.unwrap().iter().map(Option::is_some).collect()
}

fn checkpoint(sequence: u64) -> Checkpoint {
    Checkpoint { position: Position { generation: 0, sequence }, at: at(0) }
}

async fn a_payload_goes_first_and_then_all_of_its_run(url: &str) {
    let store = &*fresh(url).await;
    let secret = || Value::Inline("\"secret\"".into());
    let with_secrets = |run: &mut Acceptance| (run.source.input, run.source.trigger) = (secret(), Some(secret()));
    let runs = write_runs(store, vec![begun(1, with_secrets), begun(2, with_secrets)]).await;
    let mark = Cell { id: Redo::mark(id(1)), content: Content::Receipt(Receipt::default()), ..cell(0, 1, "") };
    let end = ended(&runs[0], 50, Ending::ContinuedAsNew(secret()));
    write(store, Batch { runs: vec![end], cells: vec![mark.clone()], ..Batch::default() }).await;
    let values = async |number| -> Vec<Value> {
        store.history(id(number), 0).await.unwrap().iter().flat_map(|fact| fact.kind.values().cloned()).collect()
    };

    sweep_at(store, 159).await;
    assert_eq!(values(1).await, [secret(), secret(), secret()]);
    sweep_at(store, 160).await;
    assert_eq!(values(1).await, [Value::EXPIRED; 3]);
    sweep_at(store, 1059).await;
    assert_eq!(are_there(store, [1, 2]).await, [true, true]);
    assert_eq!(store.cells(vec![mark.id]).await.unwrap(), [Some(mark.clone())]);
    sweep_at(store, 1060).await;
    assert_eq!(store.history(id(1), 0).await.unwrap(), []);
    assert_eq!(store.cells(vec![mark.id]).await.unwrap(), [None]);

    settle(store, 5000).await;
    assert_eq!(values(2).await, [secret(), secret()]);
    assert_eq!(pages(store, 9, &RunFilter::default()).await, [[runs[1].clone()]]);
    write_runs(store, vec![ended(&runs[1], 5000, Ending::Completed(None))]).await;
    settle(store, 7000).await;
    assert_eq!(are_there(store, [1, 2]).await, [false, false]);
    for queue in Queue::ALL {
        assert!(store.chores(queue, at(100_000), 9).await.unwrap().is_empty(), "{queue:?}");
    }
}

async fn a_blob_goes_with_its_last_holder(url: &str) {
    let store = &*fresh(url).await;
    let all @ [shared, input, output, _unused] =
        [blob(store).await, blob(store).await, blob(store).await, blob(store).await];
    let with = |blob| move |run: &mut Acceptance| run.source.input = Value::Blob(blob);
    let runs = write_runs(store, vec![begun(1, with(shared)), begun(2, with(shared)), begun(3, with(input))]).await;
    let gives = |run, blob| ended(run, 0, Ending::Completed(Some(Value::Blob(blob))));
    write_runs(store, vec![gives(&runs[0], shared), gives(&runs[2], output)]).await;
    // However late, one look deletes nothing.
    sweep_at(store, 200).await;
    assert_eq!(chunks(store, all).await, [2, 2, 2, 2]);
    settle(store, 210).await;
    assert_eq!(chunks(store, all).await, [2, 0, 2, 0]);
    settle(store, 1010).await;
    assert_eq!(chunks(store, all).await, [2, 0, 0, 0]);
    write_runs(store, vec![ended(&runs[1], 2000, Ending::Completed(None))]).await;
    settle(store, 2110).await;
    assert_eq!(chunks(store, all).await, [0, 0, 0, 0]);
}

async fn a_run_stays_until_its_heir_has_inherited(url: &str) {
    let store = &*fresh(url).await;
    let heir = |from| {
        let inherits = Some(Inheritance { from: id(from), keeps: Keeps::UnreadSignals, resend: false });
        move |run: &mut Acceptance| run.terms = Some(Box::new(Terms { inherits, ..Terms::default() }))
    };
    // The second ends before it has inherited, so the third needs both.
    let runs = write_runs(store, vec![begun(1, |_| {}), begun(2, heir(1)), begun(3, heir(2))]).await;
    let result = blob(store).await;
    let ends = [Ending::Completed(Some(Value::Blob(result))), Ending::Completed(None)];
    write_runs(store, runs.iter().zip(ends).map(|(run, ending)| ended(run, 0, ending)).collect()).await;
    for seconds in [2000, 3000] {
        settle(store, seconds).await;
    }
    assert_eq!((are_there(store, [1, 2, 3]).await, chunks(store, [result]).await), (vec![true; 3], [2]));
    write_runs(store, vec![then(&runs[2], vec![FactKind::Inherited])]).await;
    for seconds in [4000, 5000] {
        settle(store, seconds).await;
    }
    assert_eq!((are_there(store, [1, 2, 3]).await, chunks(store, [result]).await), (vec![false, false, true], [0]));
}

async fn write_events(store: &dyn Store, sequence: u64, events: &[Event]) {
    let mut batch = Batch { checkpoint: checkpoint(sequence), ..Batch::default() };
    events.iter().for_each(|event| batch.upkeep.note(event, batch.checkpoint.position, at(0)));
    write(store, batch).await;
}

async fn code_stays_while_any_version_has_it(url: &str) {
    let store = &*fresh(url).await;
    let blob = blob(store).await;
    let (code, organization) = (Program::Script(blob), || DEFAULT_ORGANIZATION);
    let added = |name: &str| {
        let definition = Definition { name: name.into(), ..Definition::default() };
        Event::VersionAdded {
            at: time(0),
            organization: organization(),
            version: Box::new(Version { id: "v".into(), code, definition }),
        }
    };
    let dropped = |name: &str| {
        let (workflow, version) = (name.into(), "v".into());
        Event::VersionUse(VersionUse { organization: organization(), workflow, version, usage: Usage::Dropped(code) })
    };
    let steps = [
        (vec![added("a"), added("b")], 2),
        (vec![dropped("a")], 2),
        (vec![dropped("b"), added("b")], 2),
        (vec![dropped("b")], 0),
    ];
    for (step, (events, left)) in (1..).zip(steps) {
        write_events(store, 5 * step, &events).await;
        settle(store, 200 * step).await;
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
    let runs = vec![begun(1, |run| run.source.input = Value::Blob(input))];
    let first: Arc<Batch> = write(store, Batch { checkpoint: checkpoint(1), runs, ..Batch::default() }).await;
    let runs = vec![ended(&first.runs[0].run, 0, Ending::Completed(None))];
    write(store, Batch { checkpoint: checkpoint(2), runs, ..Batch::default() }).await;
    sweep_at(store, 1010).await;
    store.write(first).await.unwrap();
    settle(store, 1020).await;
    assert_eq!((are_there(store, [1]).await, chunks(store, [input]).await), (vec![false], [0]));
    assert_eq!(pages(store, 9, &RunFilter::default()).await.concat(), []);
}

async fn dead_letters_events_and_deleted_state_go(url: &str) {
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
        let Content::State(key, _) = cell(number, 1, "").content else { unreachable!() };
        Cell { content: Content::State(key, None), ..cell(number, 1, "") }
    };
    let cells = vec![deleted(1), deleted(2)];
    write(store, Batch { checkpoint: checkpoint(1), dead_letters, cells, ..Batch::default() }).await;
    write(store, Batch { checkpoint: checkpoint(2), cells: vec![cell(2, 2, "again")], ..Batch::default() }).await;
    let body = Document { value: Value::Blob(event), outline: None };
    let broadcast = Broadcast { at: at(300), organization: DEFAULT_ORGANIZATION, event: "e".into(), body };
    write_events(store, 3, &[Event::Broadcast(Box::new(broadcast))]).await;
    let letters = async || store.list_dead_letters(listing("default", 9, None)).await.unwrap().items.len();

    settle(store, 330).await;
    assert_eq!(store.cells([1, 2].map(digest).into()).await.unwrap(), [None, Some(cell(2, 2, "again"))]);
    assert_eq!(chunks(store, blobs).await, [2, 2]);
    settle(store, 370).await;
    assert_eq!((letters().await, chunks(store, blobs).await), (1, [2, 0]));
    settle(store, 510).await;
    assert_eq!((letters().await, chunks(store, blobs).await), (0, [0, 0]));
}

/// CQL drops them by their time to live.
#[tokio::test]
async fn sqlite_deletes_a_receipt_that_has_expired() {
    let folder = tempfile::tempdir().unwrap();
    let store = &*fresh(&format!("sqlite://{}", folder.path().join("records").display())).await;
    let receipt = Cell { expires: Some(at(50)), content: Content::Receipt(Receipt::default()), ..cell(1, 1, "") };
    write(store, Batch { cells: vec![receipt.clone()], ..Batch::default() }).await;
    for (seconds, left) in [(59, Some(receipt.clone())), (60, None)] {
        sweep_at(store, seconds).await;
        assert_eq!(store.cells(vec![receipt.id]).await.unwrap(), [left]);
    }
}
