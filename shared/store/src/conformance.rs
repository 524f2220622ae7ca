//! Tests that every store must pass.

use stepwell_model::*;

use crate::samples::*;
use crate::*;

macro_rules! on_every_store {
    ($($case:ident,)*) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $case() {
                let folder = tempfile::tempdir().unwrap();
                let url = format!("sqlite://{}", folder.path().join("records").display());
                super::$case(&url).await;
            }
        )*}

        mod cql {$(
            #[tokio::test]
            async fn $case() {
                let Some(url) = stepwell_cql_node::test_url() else { return };
                super::$case(&url).await;
            }
        )*}
    };
}

pub(crate) use on_every_store;

on_every_store!(
    what_is_written_is_there_after_reopening,
    a_late_write_undoes_nothing,
    a_kv_entry_keeps_its_latest_value,
    a_history_is_read_from_any_index,
    a_gap_in_a_history_is_an_error,
    lists_filter_and_page,
    dead_letters_page,
    snapshots_are_stored_in_order_by_shard,
);

pub async fn fresh(url: &str) -> Arc<dyn Store> {
    let (before, after) = migrate(url).await.unwrap();
    assert!(before == 0 && after > 0, "it went from schema {before} to {after}");
    open(url).await.unwrap()
}

fn checkpoint(generation: u32, sequence: u64) -> Checkpoint {
    Checkpoint { position: Position { generation, sequence }, at: time(sequence as u32) }
}

fn lines(run: &Run, count: u32) -> RunChange {
    let line =
        |index| HistoryEventKind::Log(LogLine { source: None, level: Level::Info, message: format!("{index:8000}") });
    then(run, (run.length..run.length + count).map(line).collect())
}

async fn what_is_written_is_there_after_reopening(url: &str) {
    let store = fresh(url).await;
    assert_eq!(store.checkpoint(0).await.unwrap(), Checkpoint::default());
    let batch = Batch { checkpoint: checkpoint(0, 1), runs: vec![accepted(1, "w", time(0))], ..Batch::default() };
    let run = write(&*store, batch).await.runs[0].run.clone();
    let chunk = ChunkId { organization: DEFAULT_ORGANIZATION, blob: Digest::random(), index: 3 };
    let deleted = ChunkId { index: 4, ..chunk.clone() };
    let bytes = Bytes::from(vec![7; BlobRef::CHUNK_BYTES]);
    store.write_chunks([&chunk, &chunk, &deleted].map(|id| (id.clone(), bytes.clone())).into()).await.unwrap();
    store.delete_chunks(vec![deleted.clone(); 2]).await.unwrap();
    drop(store);

    let (before, after) = migrate(url).await.unwrap();
    assert_eq!(before, after);
    let store = open(url).await.unwrap();
    assert_eq!(store.checkpoint(0).await.unwrap(), checkpoint(0, 1));
    assert_eq!(store.runs(vec![RunId::generate(), run.id]).await.unwrap(), [None, Some(run.clone())]);
    assert_eq!(store.chunk(chunk.clone()).await.unwrap(), Some(bytes));
    assert_eq!(store.chunk(deleted).await.unwrap(), None);
    assert_eq!(store.chunk(ChunkId { organization: "other".into(), ..chunk }).await.unwrap(), None);
    assert!(!store.diagnose().await.unwrap().is_empty());
}

async fn a_late_write_undoes_nothing(url: &str) {
    let store = fresh(url).await;
    let first = || accepted(1, "w", time(0));
    let ended = then(&first().run, vec![failed()]);
    let run = ended.run.clone();
    for (shard, checkpoint, runs) in [
        (0, checkpoint(0, 900), vec![first()]),
        (0, checkpoint(1, 7), vec![ended]),
        (5, checkpoint(0, 3), vec![]),
        (0, checkpoint(1, 6), vec![]),
        (0, checkpoint(0, 900), vec![first()]),
    ] {
        write(&*store, Batch { shard, checkpoint, runs, ..Batch::default() }).await;
    }
    assert_eq!(store.checkpoint(0).await.unwrap(), checkpoint(1, 7));
    assert_eq!(store.checkpoint(5).await.unwrap(), checkpoint(0, 3));
    assert_eq!(store.checkpoint(1).await.unwrap(), Checkpoint::default());
    assert_eq!(store.runs(vec![run.id]).await.unwrap(), [Some(run.clone())]);
    assert_eq!(pages(&*store, 9, &RunFilter { status: Some(Status::Failed), ..RunFilter::default() }).await, [[run]]);
}

async fn a_kv_entry_keeps_its_latest_value(url: &str) {
    let store = fresh(url).await;
    let expires = Some(Timestamp::now() + std::time::Duration::from_secs(600));
    let idempotency_record = KvEntry {
        expires,
        value: KvValue::IdempotencyRecord(IdempotencyRecord::of(id(1), true)),
        ..kv_entry(99, 1, "")
    };
    for cells in [
        (0..20).map(|number| kv_entry(number, 5, "5")).collect(),
        vec![kv_entry(1, 9, "9"), idempotency_record.clone()],
        vec![kv_entry(1, 7, "7")],
    ] {
        write(&*store, Batch { kv_entries: cells, ..Batch::default() }).await;
    }
    assert_eq!(
        store.kv_entries([1, 50, 99].map(digest).into()).await.unwrap(),
        [Some(kv_entry(1, 9, "9")), None, Some(idempotency_record)]
    );

    let mut listed: Vec<Digest> = Vec::new();
    while let page @ [_, ..] = &store.list_kv_entries(listed.last().copied(), 6).await.unwrap()[..] {
        listed.extend(page.iter().map(|kv_entry| kv_entry.id));
    }
    let mut expected: Vec<Digest> = (0..20).chain([99]).map(digest).collect();
    listed.sort();
    expected.sort();
    assert_eq!(listed, expected);
}

async fn a_history_is_read_from_any_index(url: &str) {
    let store = fresh(url).await;
    let first = accepted(1, "w", time(0));
    let long = lines(&first.run, 60);
    let last = lines(&long.run, 10);
    let (shorter_early, shorter_late) = (lines(&first.run, 5), lines(&first.run, 2));
    let inside = lines(&lines(&first.run, 7).run, 2);
    let across = lines(&lines(&first.run, 57).run, 6);
    let (id, whole) = (first.run.id, [&first.events[..], &long.events, &last.events].concat());
    for change in [first, shorter_early, long, last, shorter_late, inside, across] {
        write_runs(&*store, vec![change]).await;
    }
    for from in [0, 1, 3, 6, 7, 8, 9, 10, 12, 18, 58, 61, 64, 70, 71] {
        let mut events = Vec::new();
        loop {
            let page = store.history(id, (from + events.len()) as u32).await.unwrap();
            assert!(page.iter().map(HistoryEvent::weight).sum::<usize>() < 3 * PAGE_BYTES);
            if page.is_empty() {
                break;
            }
            events.extend(page);
        }
        assert!(events == whole[from..], "from {from}");
    }
    assert_eq!(store.history(id, u32::MAX).await.unwrap(), []);
    assert_eq!(store.history(RunId::generate(), 0).await.unwrap(), []);
}

async fn a_gap_in_a_history_is_an_error(url: &str) {
    let store = fresh(url).await;
    let first = accepted(1, "w", time(0));
    let beyond = lines(&lines(&first.run, 1).run, 1);
    write_runs(&*store, vec![first]).await;
    write_runs(&*store, vec![beyond]).await;
    assert!(store.history(id(1), 0).await.unwrap_err().to_string().ends_with("lacks its history event 1"));
}

async fn lists_filter_and_page(url: &str) {
    let store = fresh(url).await;
    // Pairs share a time, and the times span days.
    let run = |number| accepted(number, if number % 5 == 0 { "rare" } else { "usual" }, time(number / 2 * 10_000));
    let mut runs = write_runs(&*store, (0..40).map(run).collect()).await;
    let terminated =
        HistoryEventKind::Ended(Ending::Terminated(Box::new(Failure::new(Code::InvalidJson, "Error", ""))));
    let asleep = HistoryEventKind::Suspended(Wait {
        on: WaitingOn::Timer,
        step: "nap".into(),
        until: None,
        seen: 0,
        signals: false,
        only_updates: false,
        cached_by: None,
    });
    let unknown = HistoryEventKind::Ended(Ending::Failed(Box::new(Failure::new(Code::ProgressUnknown, "Error", ""))));
    let later =
        [HistoryEventKind::Ended(Ending::Completed(None)), failed(), asleep, terminated, unknown].into_iter().cycle();
    let changes = runs.iter().zip(later).take(35).map(|(run, event)| then(run, vec![event])).collect();
    runs.splice(..35, write_runs(&*store, changes).await);

    let all = RunFilter::default;
    let (since, until) = (runs[10].started_at, runs[30].started_at);
    let has_code = |run: &Run, code| run.error().is_some_and(|error| error.code == code);
    type Case<'a> = (RunFilter, &'a dyn Fn(&Run) -> bool);
    let cases: [Case; _] = [
        (RunFilter { state: Some(StatusGroup::Failed), ..all() }, &|run| run.status() == Status::Failed),
        (RunFilter { state: Some(StatusGroup::Cancelled), ..all() }, &|run| run.status() == Status::Terminated),
        (RunFilter { status: Some(Status::Failed), state: Some(StatusGroup::Worked), ..all() }, &|_| false),
        (RunFilter { since: Some(until), until: Some(since), ..all() }, &|_| false),
        (RunFilter { until: Some(Timestamp(i64::MIN)), ..all() }, &|_| false),
        (RunFilter { workflow_id: Some(String::new()), ..all() }, &|_| false),
        (RunFilter { workflow_id: Some("x".repeat(70_000)), ..all() }, &|_| false),
        (RunFilter { workflow: Some("x".repeat(70_000).into()), ..all() }, &|_| false),
        (all(), &|_| true),
        (RunFilter { parent_run_id: Some(id(1)), ..all() }, &|run| run.parameters.is_some()),
        (RunFilter { parent_run_id: Some(id(2)), ..all() }, &|_| false),
        (RunFilter { status: Some(Status::Completed), ..all() }, &|run| run.status() == Status::Completed),
        (RunFilter { status: Some(Status::Queued), ..all() }, &|run| run.status() == Status::Queued),
        (RunFilter { state: Some(StatusGroup::Running), ..all() }, &|run| run.status() == Status::Sleeping),
        (RunFilter { workflow: Some("rare".into()), ..all() }, &|run| run.workflow == "rare"),
        (RunFilter { origin: Some(Origin::Trigger), ..all() }, &|run| run.origin == Origin::Trigger),
        (RunFilter { version: Some("v1".into()), ..all() }, &|run| run.version == "v1"),
        (RunFilter { workflow_id: Some("id'\x001".into()), ..all() }, &|run| {
            run.workflow_id.as_deref() == Some("id'\x001")
        }),
        (RunFilter { error_code: Some(Code::StepFailed), ..all() }, &|run| has_code(run, Code::StepFailed)),
        (RunFilter { unknown_effects: Some(true), ..all() }, &|run| has_code(run, Code::ProgressUnknown)),
        (RunFilter { unknown_effects: Some(false), ..all() }, &|run| !has_code(run, Code::ProgressUnknown)),
        (RunFilter { since: Some(since), until: Some(until), ..all() }, &|run| {
            (since..until).contains(&run.started_at)
        }),
        (RunFilter { workflow: Some("rare".into()), status: Some(Status::Failed), ..all() }, &|run| {
            run.workflow == "rare" && run.status() == Status::Failed
        }),
        (RunFilter { workflow: Some("none".into()), ..all() }, &|_| false),
        // No store has a column or a list for this condition, so the record decides.
        (RunFilter { needs_release: Some(true), ..all() }, &|_| false),
        (RunFilter { needs_release: Some(false), ..all() }, &|_| true),
    ];
    for (filter, matches) in cases {
        let expected = newest_first(runs.iter().filter(|run| matches(run)).cloned().collect());
        let pages = pages(&*store, 3, &filter).await;
        assert_eq!(pages.concat(), expected, "{filter:?}");
        assert_eq!(pages.len(), expected.len().div_ceil(3).max(1), "{filter:?}");
    }
    assert_eq!(store.list_runs(listing("other", 3, None), all()).await.unwrap(), Page { items: vec![], next: None });
}

async fn dead_letters_page(url: &str) {
    let store = fresh(url).await;
    let letter = |number| DeadLetter {
        signal: None,
        workflow: None,
        id: id(number),
        organization: DEFAULT_ORGANIZATION,
        at: time(number / 2 * 100_000),
        event: "e".into(),
        reason: Refusal::new(Code::InvalidJson, "why"),
        body: Value::Inline(vec![0xff, 0].into()),
        trigger: Value::null(),
    };
    let mut letters: Vec<DeadLetter> = (0..6).map(letter).collect();
    write(&*store, Batch { dead_letters: letters.clone(), ..Batch::default() }).await;
    letters.sort_by_key(|letter| std::cmp::Reverse(letter.cursor()));
    let first = store.list_dead_letters(listing("default", 3, None)).await.unwrap();
    assert_eq!(first.items, letters[..3]);
    let second = store.list_dead_letters(listing("default", 3, first.next)).await.unwrap();
    assert_eq!(second, Page { items: letters[3..].into(), next: None });
    assert_eq!(store.list_dead_letters(listing("other", 9, None)).await.unwrap().items, []);
}

async fn snapshots_are_stored_in_order_by_shard(url: &str) {
    let store = fresh(url).await;
    let snapshot = |generation, sequence, whole| SnapshotRef {
        position: Position { generation, sequence },
        whole,
        blob: BlobRef { id: Digest::random(), bytes: 1 },
        pages: vec![BlobRef { id: Digest::random(), bytes: 2 }; usize::from(whole)],
    };
    let stored = [snapshot(0, 5, false), snapshot(0, 300, false), snapshot(0, 300, true), snapshot(1, 2, false)];
    let elsewhere = snapshot(0, 1, true);
    store.add_snapshot(1, elsewhere.clone()).await.unwrap();
    store.add_snapshot(0, snapshot(0, 300, true)).await.unwrap();
    for snapshot in stored.iter().rev().cloned() {
        store.add_snapshot(0, snapshot).await.unwrap();
    }
    assert_eq!(store.snapshots(0).await.unwrap(), stored);
    store.delete_snapshots_before(0, stored[2].position).await.unwrap();
    assert_eq!(store.snapshots(0).await.unwrap(), stored[1..]);
    store.delete_snapshots_before(0, stored[3].position).await.unwrap();
    assert_eq!(store.snapshots(0).await.unwrap(), stored[3..]);
    assert_eq!(store.snapshots(1).await.unwrap(), [elsewhere]);
}
