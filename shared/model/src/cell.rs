//! Small records that are found by a hash: the values of `state`, and the receipts of what must be done only once.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Digest, Fingerprint, Name, Position, RunId, Timestamp};

/// Of two with the same id, the one of the later position stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    pub id: Digest,
    pub position: Position,
    /// From then on it may be dropped.
    pub expires: Option<Timestamp>,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    #[serde(rename = "Receipt")]
    Receipt(Receipt),
    /// A deleted value keeps its cell, whose position keeps a repeated write from bringing it back.
    #[serde(rename = "State")]
    State(StateKey, Option<Bytes>),
}

/// What came of an action.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// Those that it began or acted on.
    pub runs: Vec<RunId>,
    pub created: bool,
    /// The waits that an event ended.
    pub woken: u32,
    /// Where in its run's history an update arrived.
    pub place: u32,
    /// Of the request, if the caller gave it a key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<Fingerprint>,
    /// Set if it must be kept for longer than the usual day.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_until: Option<Timestamp>,
    /// Only in the receipt that marks a run as done again: the runs that were made from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub redos: Option<Redos>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Redos {
    pub reset: Option<RunId>,
    /// The latest, if there are several.
    pub rerun: Option<RunId>,
}

impl Receipt {
    pub fn of(run: RunId, created: bool) -> Self {
        Self { runs: vec![run], created, ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateKey {
    pub organization: Name,
    pub workflow: Name,
    pub key: String,
}

impl StateKey {
    pub fn cell(&self) -> Digest {
        Digest::of(&[b"state", self.organization.as_bytes(), self.workflow.as_bytes(), self.key.as_bytes()])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateWrite {
    pub key: String,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    /// JSON text, or nothing to delete the key.
    #[serde(rename = "Set")]
    Set(Option<Bytes>),
    /// What is not a number counts as 0.
    #[serde(rename = "Add")]
    Add(f64),
}

impl Change {
    pub fn applied_to(&self, json: Option<Bytes>) -> Option<Bytes> {
        match self {
            Self::Set(json) => json.clone(),
            Self::Add(delta) => {
                let before = json.and_then(|json| serde_json::from_slice::<f64>(&json).ok()).unwrap_or(0.0);
                Some((before + delta).clamp(f64::MIN, f64::MAX).to_string().into())
            }
        }
    }

    /// One change that does both.
    pub fn then(&self, later: &Self) -> Self {
        match (self, later) {
            (Self::Add(first), Self::Add(second)) => Self::Add((first + second).clamp(f64::MIN, f64::MAX)),
            (Self::Set(json), _) => Self::Set(later.applied_to(json.clone())),
            (_, Self::Set(_)) => later.clone(),
        }
    }

    pub fn weight(&self) -> usize {
        64 + if let Self::Set(Some(json)) = self { json.len() } else { 0 }
    }
}

/// The value of a key, given its cell and the changes that the cell may not have had yet, oldest first.
pub fn state_value(cell: Option<Cell>, changes: &[(Position, Change)]) -> Option<Bytes> {
    let (stored_at, stored) = match cell {
        Some(Cell { position, content: Content::State(_, json), .. }) => (Some(position), json),
        _ => (None, None),
    };
    let newer = changes.iter().filter(|(position, _)| Some(*position) > stored_at);
    newer.fold(stored, |json, (_, change)| change.applied_to(json))
}
