//! Writes idempotency records and changes to `state` as key-value entries, and answers lookup requests.

use std::time::Duration;

use anyhow::Result;
use stepwell_ambient::HashMap;
use stepwell_model::messages::Listing;
use stepwell_model::{
    Digest, IdempotencyRecord, KvEntry, KvValue, LookupRequest, LookupResult, Name, Position, RunFilter, StateChange,
    StateKey, Timestamp, state_value,
};

use crate::{Recorder, retry_store};

/// How long an idempotency key is honoured.
const IDEMPOTENCY_WINDOW: Duration = Duration::from_secs(24 * 60 * 60);

/// Collects the key-value entries of one write to the store.
#[derive(Default)]
pub(crate) struct KvWrites {
    entries: Vec<KvEntry>,
    changes: HashMap<Digest, (StateKey, Vec<(Position, StateChange)>)>,
}

impl KvWrites {
    /// Adds an idempotency record. Without `at`, the record lasts as long as the run that it refers to.
    pub fn add_idempotency_record(
        &mut self,
        id: Digest,
        position: Position,
        at: Option<Timestamp>,
        idempotency_record: IdempotencyRecord,
    ) {
        self.entries.push(KvEntry {
            id,
            position,
            expires: at.map(|at| (at + IDEMPOTENCY_WINDOW).max(idempotency_record.retained_until.unwrap_or_default())),
            value: KvValue::IdempotencyRecord(idempotency_record),
        });
    }

    pub fn add_state_change(&mut self, key: StateKey, position: Position, change: StateChange) {
        self.changes.entry(key.entry_id()).or_insert_with(|| (key, Vec::new())).1.push((position, change));
    }

    /// Returns the entries to write. Each entry stores the position of its last change, so repeating a write does not
    /// apply a change twice.
    pub async fn finish(mut self, recorder: &Recorder) -> Vec<KvEntry> {
        let (ids, changes): (Vec<Digest>, Vec<_>) = self.changes.into_iter().unzip();
        let before =
            if ids.is_empty() { Vec::new() } else { retry_store(|| recorder.store.kv_entries(ids.clone())).await };
        for ((id, (key, changes)), before) in ids.into_iter().zip(changes).zip(before) {
            let position = changes.last().expect("a key is here for a change").0;
            if before.as_ref().is_none_or(|before| before.position < position) {
                self.entries.push(KvEntry {
                    id,
                    position,
                    expires: None,
                    value: KvValue::State { key, json: state_value(before, &changes) },
                });
            }
        }
        self.entries
    }
}

/// Answers lookup requests from the store. The caller must read `checked` before this call, so that the results reflect
/// the journal at least up to that position.
pub(crate) async fn look_up(
    Recorder { store, expiry, .. }: &Recorder,
    organization: &Name,
    requests: Vec<LookupRequest>,
    checked: Position,
) -> Result<Vec<LookupResult>> {
    let find_latest_run = async |workflow_id: String| {
        let listing = Listing { organization: organization.clone(), limit: 1, cursor: None, fresh_to: (0, checked) };
        let page = store
            .list_runs(
                listing,
                RunFilter { workflow_id: Some(workflow_id), include_test: Some(true), ..RunFilter::default() },
            )
            .await?;
        anyhow::Ok(page.items.first().filter(|run| expiry.retains_run(run)).map(|run| (run.id, run.status())))
    };
    let ids: Vec<String> = requests.iter().flat_map(|request| request.workflow_ids.clone()).collect();
    let mut latest_runs = Vec::new();
    for group in ids.chunks(8) {
        latest_runs.extend(futures_util::future::try_join_all(group.iter().cloned().map(&find_latest_run)).await?);
    }
    let entries =
        store.kv_entries(requests.iter().flat_map(|request| request.idempotency_records.clone()).collect()).await?;
    let runs = store.runs(requests.iter().flat_map(|request| request.runs.clone()).collect()).await?;

    let mut idempotency_records = entries.into_iter().map(|entry| {
        let entry = entry.filter(|entry| entry.expires.is_none_or(|at| at > Timestamp::now()))?;
        match entry.value {
            KvValue::IdempotencyRecord(idempotency_record) => Some(idempotency_record),
            KvValue::State { .. } => None,
        }
    });
    let mut runs = runs
        .into_iter()
        .map(|run| Some(run.filter(|run| run.organization == *organization && expiry.retains_run(run))?.summary()));
    let mut latest_runs = latest_runs.into_iter();
    let lookup_result = requests.into_iter().map(|request| LookupResult {
        position: checked,
        idempotency_records: request.idempotency_records.into_iter().zip(&mut idempotency_records).collect(),
        workflow_ids: request.workflow_ids.into_iter().zip(&mut latest_runs).collect(),
        runs: request.runs.into_iter().zip(&mut runs).collect(),
        check_results: request.check_results,
    });
    Ok(lookup_result.collect())
}
