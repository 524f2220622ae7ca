//! Writes idempotency records and changes to `state` as key-value entries, and answers lookup requests.

use std::time::Duration;

use anyhow::Result;
use stepwell_ambient::HashMap;
use stepwell_model::messages::Listing;
use stepwell_model::{
    Cell, Change, Content, Digest, Evidence, Name, Position, Receipt, RunFilter, StateKey, Timestamp, Wanted,
    state_value,
};

use crate::{Recorder, retry_store};

/// How long an idempotency key is honoured.
const IDEMPOTENCY_WINDOW: Duration = Duration::from_secs(24 * 60 * 60);

/// Collects the key-value entries of one write to the store.
#[derive(Default)]
pub(crate) struct KvWrites {
    entries: Vec<Cell>,
    changes: HashMap<Digest, (StateKey, Vec<(Position, Change)>)>,
}

impl KvWrites {
    /// Adds an idempotency record. Without `at`, the record lasts as long as the run that it refers to.
    pub fn add_idempotency_record(&mut self, id: Digest, position: Position, at: Option<Timestamp>, receipt: Receipt) {
        self.entries.push(Cell {
            id,
            position,
            expires: at.map(|at| (at + IDEMPOTENCY_WINDOW).max(receipt.kept_until.unwrap_or_default())),
            content: Content::Receipt(receipt),
        });
    }

    pub fn add_state_change(&mut self, key: StateKey, position: Position, change: Change) {
        self.changes.entry(key.cell()).or_insert_with(|| (key, Vec::new())).1.push((position, change));
    }

    /// Returns the entries to write. Each entry stores the position of its last change, so repeating a write does not
    /// apply a change twice.
    pub async fn finish(mut self, recorder: &Recorder) -> Vec<Cell> {
        let (ids, changes): (Vec<Digest>, Vec<_>) = self.changes.into_iter().unzip();
        let before = if ids.is_empty() { Vec::new() } else { retry_store(|| recorder.store.cells(ids.clone())).await };
        for ((id, (key, changes)), before) in ids.into_iter().zip(changes).zip(before) {
            let position = changes.last().expect("a key is here for a change").0;
            if before.as_ref().is_none_or(|before| before.position < position) {
                self.entries.push(Cell {
                    id,
                    position,
                    expires: None,
                    content: Content::State { key, json: state_value(before, &changes) },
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
    requests: Vec<Wanted>,
    checked: Position,
) -> Result<Vec<Evidence>> {
    let find_latest_run = async |workflow_id: String| {
        let listing = Listing { organization: organization.clone(), limit: 1, cursor: None, fresh_to: (0, checked) };
        let page = store
            .list_runs(
                listing,
                RunFilter { workflow_id: Some(workflow_id), include_test: Some(true), ..RunFilter::default() },
            )
            .await?;
        anyhow::Ok(page.items.first().filter(|run| expiry.keeps_run(run)).map(|run| (run.id, run.status())))
    };
    let ids: Vec<String> = requests.iter().flat_map(|request| request.workflow_ids.clone()).collect();
    let mut latest_runs = Vec::new();
    for group in ids.chunks(8) {
        latest_runs.extend(futures_util::future::try_join_all(group.iter().cloned().map(&find_latest_run)).await?);
    }
    let entries = store.cells(requests.iter().flat_map(|request| request.receipts.clone()).collect()).await?;
    let runs = store.runs(requests.iter().flat_map(|request| request.runs.clone()).collect()).await?;

    let mut receipts = entries.into_iter().map(|entry| {
        let entry = entry.filter(|entry| entry.expires.is_none_or(|at| at > Timestamp::now()))?;
        match entry.content {
            Content::Receipt(receipt) => Some(receipt),
            Content::State { .. } => None,
        }
    });
    let mut runs = runs
        .into_iter()
        .map(|run| Some(run.filter(|run| run.organization == *organization && expiry.keeps_run(run))?.standing()));
    let mut latest_runs = latest_runs.into_iter();
    let evidence = requests.into_iter().map(|request| Evidence {
        checked,
        receipts: request.receipts.into_iter().zip(&mut receipts).collect(),
        workflow_ids: request.workflow_ids.into_iter().zip(&mut latest_runs).collect(),
        runs: request.runs.into_iter().zip(&mut runs).collect(),
        judgements: request.judgements,
    });
    Ok(evidence.collect())
}
