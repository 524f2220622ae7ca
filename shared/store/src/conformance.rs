//! What every store must do.

use stepwell_model::*;

use super::*;

macro_rules! on_every_store {
    ($($case:ident),*) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $case() {
                let folder = tempfile::tempdir().unwrap();
                let url = format!("sqlite://{}", folder.path().join("records").display());
                super::$case(&url).await;
            }
        )*}
    };
}

on_every_store!(what_is_written_is_there_after_reopening, a_history_is_read_from_any_place, lists_filter_and_page);

fn accepted(number: u8, workflow: &str) -> RunChange {
    let acceptance = Acceptance {
        organization: DEFAULT_ORGANIZATION,
        workflow: workflow.into(),
        version: format!("v{}", number % 2).into(),
        workflow_id: Some(format!("id'\0{}", number % 3)),
        origin: if number.is_multiple_of(5) { Origin::Trigger } else { Origin::Api },
        origin_ref: "key".into(),
        input: Value::null(),
        trigger: None,
        seed: Digest::random(),
        start_key: Some(Digest::of(&[&[number]])),
    };
    // Pairs share a time, and the times span days.
    let at = Timestamp(1_800_000_000_000_000 + i64::from(number / 2) * 10_000_000_000);
    let first = Fact { at, kind: FactKind::Accepted(Box::new(acceptance)) };
    then(&Run::begin(RunId::from_bytes([number; 16]), &first).unwrap(), vec![first.kind])
}

fn then(run: &Run, kinds: Vec<FactKind>) -> RunChange {
    let facts: Vec<Fact> = kinds.into_iter().map(|kind| Fact { at: run.started_at, kind }).collect();
    let mut run = run.clone();
    facts.iter().for_each(|fact| run.apply(fact));
    RunChange { run, facts }
}

/// Twice, as after a crash.
async fn write(store: &dyn Store, batch: Batch) -> Arc<Batch> {
    let batch = Arc::new(Batch { checkpoint: store.checkpoint().await.unwrap().next(), ..batch });
    store.write(batch.clone()).await.unwrap();
    store.write(batch.clone()).await.unwrap();
    batch
}

fn listing(organization: &str, limit: usize, cursor: Option<Cursor>) -> Listing {
    Listing { organization: organization.into(), limit, cursor, fresh_to: Position::default() }
}

async fn what_is_written_is_there_after_reopening(url: &str) {
    let store = open(url).await.unwrap();
    assert_eq!(store.checkpoint().await.unwrap(), Position::default());
    let letter = |number| DeadLetter {
        id: RunId::from_bytes([number; 16]),
        organization: DEFAULT_ORGANIZATION,
        at: Timestamp(1_800_000_000_000_000 + i64::from(number)),
        event: "e".into(),
        reason: Refusal::new(Code::InvalidJson, "why"),
        body: Value::Inline(vec![0xff, 0].into()),
        trigger: Value::null(),
    };
    let batch = Batch { runs: vec![accepted(1, "w")], dead_letters: vec![letter(1), letter(2)], ..Batch::default() };
    let run = write(&*store, batch).await.runs[0].run.clone();
    let chunk = ChunkId { organization: DEFAULT_ORGANIZATION, blob: Digest::random(), index: 3 };
    let bytes = Bytes::from(vec![7; BlobRef::CHUNK_BYTES]);
    store.write_chunks(vec![(chunk.clone(), bytes.clone()); 2]).await.unwrap();
    drop(store);

    let store = open(url).await.unwrap();
    assert_eq!(store.checkpoint().await.unwrap().sequence, 1);
    assert_eq!(store.runs(vec![RunId::generate(), run.id]).await.unwrap(), [None, Some(run.clone())]);
    assert_eq!(
        store.starts(vec![Digest::of(&[&[1]]), Digest::random()]).await.unwrap(),
        [Some((run.id, run.started_at)), None]
    );
    assert_eq!(store.chunk(chunk.clone()).await.unwrap(), Some(bytes));
    assert_eq!(store.chunk(ChunkId { organization: "other".into(), ..chunk }).await.unwrap(), None);
    assert_eq!(store.list_dead_letters(listing("default", 9, None)).await.unwrap(), [letter(2), letter(1)]);
    let after = Some(Cursor { at: letter(2).at, id: letter(2).id });
    assert_eq!(store.list_dead_letters(listing("default", 9, after)).await.unwrap(), [letter(1)]);
    assert_eq!(store.list_dead_letters(listing("other", 9, None)).await.unwrap(), []);
}

async fn a_history_is_read_from_any_place(url: &str) {
    let store = open(url).await.unwrap();
    let line = |index| FactKind::Log(LogLine { source: None, level: Level::Info, message: format!("{index:8000}") });
    let first = accepted(1, "w");
    // The first two overlap, as when a write is repeated with more in it.
    let (short, long) = (then(&first.run, (0..5).map(line).collect()), then(&first.run, (0..60).map(line).collect()));
    let last = then(&long.run, (60..70).map(line).collect());
    let (id, whole) = (first.run.id, [&first.facts[..], &long.facts, &last.facts].concat());
    for change in [first, short, long, last] {
        write(&*store, Batch { runs: vec![change], ..Batch::default() }).await;
    }
    for from in [0, 1, 3, 18, 61, 70, 71] {
        let mut facts = Vec::new();
        loop {
            let page = store.history(id, (from + facts.len()) as u32).await.unwrap();
            assert!(page.iter().map(Fact::weight).sum::<usize>() < 3 * PAGE_BYTES);
            if page.is_empty() {
                break;
            }
            facts.extend(page);
        }
        assert!(facts == whole[from..], "from {from}");
    }
    assert_eq!(store.history(RunId::generate(), 0).await.unwrap(), []);
}

async fn lists_filter_and_page(url: &str) {
    let store = open(url).await.unwrap();
    let changes = (0..40).map(|number| accepted(number, if number % 4 == 0 { "rare" } else { "usual" })).collect();
    let mut runs: Vec<Run> = write(&*store, Batch { runs: changes, ..Batch::default() })
        .await
        .runs
        .iter()
        .map(|change| change.run.clone())
        .collect();
    let failed = FactKind::Ended(Ending::Failed(Box::new(Failure::new(Code::StepFailed, "Error", ""))));
    let asleep = FactKind::Suspended(Wait { on: WaitingOn::Timer, until: None });
    let later = [FactKind::Ended(Ending::Completed(None)), failed, asleep].into_iter().cycle();
    let changes: Vec<RunChange> = runs.iter().zip(later).take(35).map(|(run, fact)| then(run, vec![fact])).collect();
    runs.iter_mut().zip(&changes).for_each(|(run, change)| run.clone_from(&change.run));
    write(&*store, Batch { runs: changes, ..Batch::default() }).await;

    let all = RunFilter::default;
    let (since, until) = (runs[10].started_at, runs[30].started_at);
    type Case<'a> = (RunFilter, &'a dyn Fn(&Run) -> bool);
    let cases: [Case; 12] = [
        (all(), &|_| true),
        (RunFilter { status: Some(Status::Completed), ..all() }, &|run| run.status() == Status::Completed),
        (RunFilter { status: Some(Status::Queued), ..all() }, &|run| run.status() == Status::Queued),
        (RunFilter { state: Some(StatusGroup::Running), ..all() }, &|run| run.status() == Status::Sleeping),
        (RunFilter { workflow: Some("rare".into()), ..all() }, &|run| run.workflow == "rare"),
        (RunFilter { origin: Some(Origin::Trigger), ..all() }, &|run| run.origin == Origin::Trigger),
        (RunFilter { version: Some("v1".into()), ..all() }, &|run| run.version == "v1"),
        (RunFilter { workflow_id: Some("id'\x001".into()), ..all() }, &|run| {
            run.workflow_id.as_deref() == Some("id'\x001")
        }),
        (RunFilter { error_code: Some(Code::StepFailed), ..all() }, &|run| run.error().is_some()),
        (RunFilter { since: Some(since), until: Some(until), ..all() }, &|run| {
            (since..until).contains(&run.started_at)
        }),
        (RunFilter { workflow: Some("rare".into()), status: Some(Status::Failed), ..all() }, &|run| {
            run.workflow == "rare" && run.error().is_some()
        }),
        (RunFilter { workflow: Some("none".into()), ..all() }, &|_| false),
    ];
    for (filter, matches) in cases {
        let mut listed: Vec<Run> = Vec::new();
        loop {
            let cursor = listed.last().map(|run| Cursor { at: run.started_at, id: run.id });
            let page = store.list_runs(listing("default", 3, cursor), filter.clone()).await.unwrap();
            assert!(page.len() <= 3);
            if page.is_empty() {
                break;
            }
            listed.extend(page);
        }
        assert_eq!(listed, runs.iter().rev().filter(|run| matches(run)).cloned().collect::<Vec<_>>(), "{filter:?}");
    }
    assert_eq!(store.list_runs(listing("other", 3, None), all()).await.unwrap(), []);
}
