//! Batches, which apply one action to every run that matches a filter.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use stepwell_model::{BatchAction, BatchJob, BatchSpec, BatchStatus, Name, RunFilter, RunId, Timestamp, VersionChoice};

use crate::{Extensible, set_fields};

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "BatchOrder")]
pub struct BatchRequest {
    pub action: BatchAction,
    #[serde(default)]
    #[schemars(with = "RunFilter")]
    pub filter: Map<String, Value>,
    pub query: Option<String>,
    pub version: Option<VersionChoice>,
    pub rate: Option<std::num::NonZeroU32>,
    pub reason: Option<String>,
    /// Allows a reset or a rerun to repeat side effects whose outcome is unknown.
    #[serde(default)]
    pub resend: bool,
    #[serde(default)]
    pub dry_run: bool,
}

/// A batch, which applies one action to every run that matches a filter.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Batch")]
pub struct BatchView {
    pub id: RunId,
    pub action: Extensible<BatchAction>,
    #[schemars(with = "RunFilter")]
    pub filter: Map<String, Value>,
    pub version: Extensible<VersionChoice>,
    pub rate: u32,
    pub reason: Option<String>,
    pub resend: bool,
    pub by: Name,
    pub status: Extensible<BatchStatus>,
    pub done: u64,
    pub skipped: u64,
    pub last_skip: Option<String>,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
}

impl From<BatchJob> for BatchView {
    fn from(job: BatchJob) -> Self {
        let BatchSpec { action, filter, version, rate, reason, resend } = job.spec;
        Self {
            id: job.id,
            action: action.into(),
            filter: set_fields(&filter),
            version: version.into(),
            rate,
            reason,
            resend,
            by: job.by,
            status: job.status.into(),
            done: job.done,
            skipped: job.looked_at.saturating_sub(job.done),
            last_skip: job.last_skip,
            started_at: job.started_at,
            finished_at: (job.status != BatchStatus::Running).then_some(job.changed_at),
        }
    }
}

/// The result of a dry run, which shows what the batch would do.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Preview")]
pub struct BatchPreview {
    pub dry_run: bool,
    pub action: BatchAction,
    pub count: u64,
    pub skipped: u64,
    pub skipped_because: BTreeMap<String, u64>,
    /// True if all matching runs were counted. If it is false, more runs match than the counts say.
    pub complete: bool,
    pub sample: Vec<RunId>,
}
