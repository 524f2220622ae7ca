//! Turning receipts and changes to `state` into cells, and finding the evidence that a scheduler has asked for.

use std::time::Duration;

use anyhow::Result;
use stepwell_ambient::HashMap;
use stepwell_model::action::{Evidence, Wanted};
use stepwell_model::query::{Listing, RunFilter};
use stepwell_model::{Cell, Change, Content, Digest, Name, Position, Receipt, StateKey, Timestamp, state_value};

use crate::{Recorder, stored};

/// How long an idempotency key is honoured.
const RECEIPT_LIFE: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Default)]
pub(crate) struct Cells {
    receipts: Vec<Cell>,
    changes: HashMap<Digest, (StateKey, Vec<(Position, Change)>)>,
}

impl Cells {
    /// One with no time stays as long as the run that it marks.
    pub fn receipt(&mut self, id: Digest, position: Position, at: Option<Timestamp>, receipt: Receipt) {
        self.receipts.push(Cell {
            id,
            position,
            expires: at.map(|at| (at + RECEIPT_LIFE).max(receipt.kept_until.unwrap_or_default())),
            content: Content::Receipt(receipt),
        });
    }

    pub fn change(&mut self, key: StateKey, position: Position, change: Change) {
        self.changes.entry(key.cell()).or_insert_with(|| (key, Vec::new())).1.push((position, change));
    }

    /// A cell has the position of its last change, so a write that is repeated adds nothing twice.
    pub async fn finish(mut self, recorder: &Recorder) -> Vec<Cell> {
        let (ids, changes): (Vec<Digest>, Vec<_>) = self.changes.into_iter().unzip();
        let before = if ids.is_empty() { Vec::new() } else { stored(|| recorder.store.cells(ids.clone())).await };
        for ((id, (key, changes)), before) in ids.into_iter().zip(changes).zip(before) {
            let position = changes.last().expect("a key is here for a change").0;
            if before.as_ref().is_none_or(|before| before.position < position) {
                self.receipts.push(Cell {
                    id,
                    position,
                    expires: None,
                    content: Content::State(key, state_value(before, &changes)),
                });
            }
        }
        self.receipts
    }
}

/// `checked` must have been read before this is called.
pub(crate) async fn look_up(
    Recorder { store, expiry, .. }: &Recorder,
    organization: &Name,
    wanted: Vec<Wanted>,
    checked: Position,
) -> Result<Vec<Evidence>> {
    let latest = async |workflow_id: String| {
        let listing = Listing { organization: organization.clone(), limit: 1, cursor: None, fresh_to: (0, checked) };
        let page = store
            .list_runs(
                listing,
                RunFilter { workflow_id: Some(workflow_id), include_test: Some(true), ..RunFilter::default() },
            )
            .await?;
        anyhow::Ok(page.items.first().filter(|run| expiry.keeps_run(run)).map(|run| (run.id, run.status())))
    };
    let ids: Vec<String> = wanted.iter().flat_map(|wanted| wanted.workflow_ids.clone()).collect();
    let mut latest_runs = Vec::new();
    for some in ids.chunks(8) {
        latest_runs.extend(futures_util::future::try_join_all(some.iter().cloned().map(&latest)).await?);
    }
    let cells = store.cells(wanted.iter().flat_map(|wanted| wanted.receipts.clone()).collect()).await?;
    let runs = store.runs(wanted.iter().flat_map(|wanted| wanted.runs.clone()).collect()).await?;

    let mut receipts = cells.into_iter().map(|cell| {
        match cell.filter(|cell| cell.expires.is_none_or(|at| at > Timestamp::now()))?.content {
            Content::Receipt(receipt) => Some(receipt),
            Content::State(..) => None,
        }
    });
    let mut runs = runs
        .into_iter()
        .map(|run| Some(run.filter(|run| run.organization == *organization && expiry.keeps_run(run))?.standing()));
    let mut latest_runs = latest_runs.into_iter();
    let evidence = wanted.into_iter().map(|wanted| Evidence {
        checked,
        receipts: wanted.receipts.into_iter().zip(&mut receipts).collect(),
        workflow_ids: wanted.workflow_ids.into_iter().zip(&mut latest_runs).collect(),
        runs: wanted.runs.into_iter().zip(&mut runs).collect(),
        judgements: wanted.judgements,
    });
    Ok(evidence.collect())
}
