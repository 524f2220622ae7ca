//! Key-value entries, which are small records that the store finds by a hash. An entry holds either a value of `state`
//! or an idempotency record.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Digest, Fingerprint, Name, Position, RunId, Timestamp};

/// A key-value entry. If two entries have the same id, the entry with the later position wins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KvEntry {
    pub id: Digest,
    pub position: Position,
    /// The time from which the store may delete the entry.
    pub expires: Option<Timestamp>,
    pub value: KvValue,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum KvValue {
    #[serde(rename = "Receipt")]
    IdempotencyRecord(IdempotencyRecord),
    /// A value of `state`. A deleted value keeps its entry, whose position stops a repeated write from bringing the
    /// value back.
    #[serde(rename = "State", serialize_with = "crate::codec::pair")]
    State { key: StateKey, json: Option<Bytes> },
}

/// The stored result of an action, with which the scheduler answers a repeat of the request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IdempotencyRecord {
    /// The runs that the action started or acted on.
    pub runs: Vec<RunId>,
    pub created: bool,
    /// The number of waits that a published event ended.
    pub woken: u32,
    /// The index at which an update arrived in its run's history.
    pub index: u32,
    /// The request's fingerprint, if the caller gave an idempotency key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<Fingerprint>,
    /// When the record expires, if it must be retained for longer than the usual day.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retained_until: Option<Timestamp>,
    /// The runs that were derived from a run. Only the record under `ResetOrRerun::record_key` has this field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub derived_runs: Option<DerivedRuns>,
}

/// The runs that a reset or a rerun has created from a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DerivedRuns {
    pub reset: Option<RunId>,
    /// The latest rerun, if there are several.
    pub rerun: Option<RunId>,
}

impl IdempotencyRecord {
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
    pub fn entry_id(&self) -> Digest {
        Digest::of(&[b"state", self.organization.as_bytes(), self.workflow.as_bytes(), self.key.as_bytes()])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateWrite {
    pub key: String,
    pub change: StateChange,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StateChange {
    /// Sets the key to this JSON text. `None` deletes the key.
    #[serde(rename = "Set")]
    Set(Option<Bytes>),
    /// Adds to the key's value. A value that is not a number counts as 0.
    #[serde(rename = "Add")]
    Add(f64),
}

impl StateChange {
    pub fn applied_to(&self, json: Option<Bytes>) -> Option<Bytes> {
        match self {
            Self::Set(json) => json.clone(),
            Self::Add(delta) => {
                let before = json.and_then(|json| serde_json::from_slice::<f64>(&json).ok()).unwrap_or(0.0);
                Some((before + delta).clamp(f64::MIN, f64::MAX).to_string().into())
            }
        }
    }

    /// Returns a single change that has the effect of this change followed by `later`.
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

/// Returns the current value of a key. `changes` are the changes that its stored entry may lack, oldest first.
pub fn state_value(entry: Option<KvEntry>, changes: &[(Position, StateChange)]) -> Option<Bytes> {
    let (stored_at, stored) = match entry {
        Some(KvEntry { position, value: KvValue::State { json, .. }, .. }) => (Some(position), json),
        _ => (None, None),
    };
    let newer = changes.iter().filter(|(position, _)| Some(*position) > stored_at);
    newer.fold(stored, |json, (_, change)| change.applied_to(json))
}
