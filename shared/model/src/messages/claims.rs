//! The messages with which an executor claims a run and reports its progress.

use serde::{Deserialize, Serialize};

use crate::{HistoryEvent, Holder, Name, Program, RunId, Shard};

/// A message on the WORK stream, which says that a run needs an executor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dispatch {
    pub shard: Shard,
    pub run: RunId,
    /// The number that the claim will get.
    pub claim: u32,
}

/// An executor's request to become the holder of a dispatched run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub pool: Name,
    pub dispatch: Dispatch,
    pub holder: Holder,
    /// Whether the executor offers exclusive execution, which means that it runs nothing else.
    pub exclusive: bool,
    /// The executor has already read the history up to this index.
    pub from: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Claimed {
    #[serde(rename = "Granted")]
    Granted(Grant),
    /// The run's holder is not known to be dead. The dispatch should be delivered again later.
    #[serde(rename = "StillHeld")]
    StillHeld,
    /// The run may be what crashes executors. The executor must claim this dispatch for exclusive execution.
    #[serde(rename = "OnlyAlone")]
    OnlyExclusive(Dispatch),
    /// The dispatch is out of date.
    #[serde(rename = "Gone")]
    Gone,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// The claim's number.
    pub claim: u32,
    pub code: Program,
    pub read_only: bool,
    pub history: HistoryPage,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step_defaults: Option<crate::StepDefaults>,
}

/// A page from the end of a history, which the store may not have yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HistoryPage {
    /// The length of the whole history.
    pub length: u32,
    /// The index of the first of `events`. Earlier history events are in the store, or were not requested.
    pub index: u32,
    pub events: Vec<HistoryEvent>,
}

/// The history events that a claim's holder asks the scheduler to append to a run's history.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub run: RunId,
    /// The fencing token, which is different for every claim.
    pub holder: Holder,
    /// The number of history events that were reported earlier under this claim.
    pub offset: u32,
    pub events: Vec<HistoryEvent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reported {
    #[serde(rename = "Committed")]
    Committed,
    /// The sender no longer holds the run, and must stop.
    #[serde(rename = "NotHolder")]
    NotHolder,
    /// An earlier report is missing, or this report has history events that a holder may not report.
    #[serde(rename = "Invalid")]
    Invalid,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetHistory {
    pub run: RunId,
    pub from: u32,
}

/// The pool and capacity that an executor reports with each batch of commands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    pub pool: Name,
    pub slots: usize,
    pub free: usize,
}

/// Asks any executor to replay a run and answer one of the run's queries.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inspect {
    pub shard: Shard,
    pub run: RunId,
    pub code: Program,
    pub name: Name,
    /// The query's argument as JSON text.
    pub argument: Option<String>,
}
