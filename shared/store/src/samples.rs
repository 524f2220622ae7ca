//! Records for tests, and ways to write and read them.

use stepwell_model::messages::Listing;
use stepwell_model::*;
use stepwell_model::{Cursor, RunFilter};

use crate::{Arc, Batch, RunChange, Store};

pub fn time(seconds: u32) -> Timestamp {
    Timestamp((1_800_000_000 + i64::from(seconds)) * 1_000_000)
}

/// Returns a run id. The ids are in no order, and have bytes on both sides of 128, where signed and unsigned
/// comparisons differ.
pub fn id(number: u32) -> RunId {
    RunId::from_bytes(*digest(number).as_bytes())
}

pub fn digest(number: u32) -> Digest {
    Digest::of(&[&number.to_le_bytes()])
}

pub fn accepted(number: u32, workflow: &str, at: Timestamp) -> RunChange {
    let acceptance = Acceptance {
        organization: DEFAULT_ORGANIZATION,
        workflow: workflow.into(),
        version: format!("v{}", number % 2).into(),
        workflow_id: Some(format!("id'\0{}", number % 3)),
        origin: if number.is_multiple_of(5) { Origin::Trigger } else { Origin::Api },
        origin_ref: "key".into(),
        source: RunInput { input: Value::null(), trigger: None, seed: Digest::random() },
        trace: None,
        parameters: number
            .is_multiple_of(7)
            .then(|| Box::new(StartParameters { parent: Some(id(1)), ..StartParameters::default() })),
    };
    let first = HistoryEvent { at, kind: HistoryEventKind::Accepted(Box::new(acceptance)) };
    then(&Run::from_first_event(id(number), &first).unwrap(), vec![first.kind])
}

pub fn then(run: &Run, kinds: Vec<HistoryEventKind>) -> RunChange {
    let events: Vec<HistoryEvent> = kinds.into_iter().map(|kind| HistoryEvent { at: run.started_at, kind }).collect();
    let mut run = run.clone();
    for event in &events {
        run.apply(event);
    }
    RunChange { run, events }
}

pub fn kv_entry(number: u32, sequence: u64, json: &'static str) -> KvEntry {
    let key = StateKey { organization: DEFAULT_ORGANIZATION, workflow: "w".into(), key: number.to_string() };
    KvEntry {
        id: digest(number),
        position: Position { generation: 0, sequence },
        expires: None,
        value: KvValue::State { key, json: Some(json.into()) },
    }
}

pub fn failed() -> HistoryEventKind {
    HistoryEventKind::Ended(Ending::Failed(Box::new(Failure::new(Code::StepFailed, "Error", ""))))
}

/// Writes the batch twice, as a recorder does after a crash.
pub async fn write(store: &dyn Store, batch: Batch) -> Arc<Batch> {
    let batch = Arc::new(batch);
    store.write(batch.clone()).await.unwrap();
    store.write(batch.clone()).await.unwrap();
    batch
}

pub async fn write_runs(store: &dyn Store, runs: Vec<RunChange>) -> Vec<Run> {
    write(store, Batch { runs, ..Batch::default() }).await.runs.iter().map(|change| change.run.clone()).collect()
}

pub fn listing(organization: &str, limit: usize, cursor: Option<Cursor>) -> Listing {
    Listing { organization: organization.into(), limit, cursor, fresh_to: Default::default() }
}

pub async fn pages(store: &dyn Store, limit: usize, filter: &RunFilter) -> Vec<Vec<Run>> {
    let mut pages = Vec::new();
    let mut cursor = None;
    loop {
        let page = store.list_runs(listing("default", limit, cursor), filter.clone()).await.unwrap();
        assert!(page.items.len() <= limit);
        pages.push(page.items);
        let Some(next) = page.next else { return pages };
        assert!(cursor.replace(next).is_none_or(|last| next < last), "the cursor stands still");
    }
}

pub fn newest_first(mut runs: Vec<Run>) -> Vec<Run> {
    runs.sort_by_key(|run| std::cmp::Reverse(run.cursor()));
    runs
}
