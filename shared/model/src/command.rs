//! What the scheduler is asked, and what it answers. Any command may arrive twice or late, and is harmless then.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::query::{ListRuns, Page};
use crate::{
    ApiKey, Digest, Fact, Holder, Limits, Name, Organization, Position, Program, Published, Rebuild, Refusal, Run,
    RunId, Shard, Trace, TriggerMessage, Value, Version,
};

/// A command with the type of its reply.
pub trait Request: Into<Command> {
    type Reply: DeserializeOwned;
}

macro_rules! commands {
    ($($name:ident -> $reply:ty,)*) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum Command { $($name($name),)* }

        /// Encoded without its variant, since the sender knows what it asked.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        pub enum Reply { $($name($reply),)* }

        $(
            impl From<$name> for Command {
                fn from(request: $name) -> Self { Self::$name(request) }
            }
            impl Request for $name { type Reply = $reply; }
        )*
    };
}

commands! {
    Start -> Started,
    Trigger -> Triggered,
    Deploy -> Result<(), Refusal>,
    SetPaused -> Result<(), Refusal>,
    AddKey -> (),
    Claim -> Claimed,
    Report -> Reported,
    GetRun -> Option<Box<Run>>,
    GetHistory -> Option<HistoryPage>,
    GetOpenRuns -> Page<Run>,
    GetKey -> Option<(ApiKey, Shard)>,
    GetOrganizations -> Vec<Organization>,
    GetWorkflows -> Vec<Published>,
    GetLimits -> Limits,
    GetRebuild -> Option<Rebuild>,
}

impl Command {
    /// Executors run users' code, so they may not start runs, deploy or learn of keys.
    pub fn is_open_to_executors(&self) -> bool {
        matches!(self, Self::Claim(_) | Self::Report(_) | Self::GetHistory(_) | Self::GetLimits(_))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    pub run: RunId,
    pub organization: Name,
    pub workflow: Name,
    pub workflow_id: Option<String>,
    pub origin: crate::Origin,
    pub origin_ref: Name,
    pub input: Value,
    pub seed: Digest,
    pub start_key: Option<Digest>,
    /// The sender knows that the journal up to here holds no start with this key or, lacking one, this run id.
    pub checked: Position,
    pub trace: Option<Trace>,
    /// Tell the sender when the run ends.
    pub watch: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Started {
    Created(Box<Run>),
    /// This start was made before.
    Repeated(RunId),
    /// `checked` is older than what the scheduler remembers: look in the store, and ask again.
    CheckStore,
    /// The store is catching up: ask again in a moment.
    Later,
    Refused(Refusal),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trigger {
    pub organization: Name,
    pub message: TriggerMessage,
    /// By NATS's clock.
    pub published_at: crate::Timestamp,
    pub event: Name,
    pub body: Value,
    pub trigger: Value,
    /// The ids and seeds of the runs are derived from these.
    pub run: RunId,
    pub seed: Digest,
    pub start_key: Option<Digest>,
    /// As in [`Start`]. It matters only with a key.
    pub checked: Position,
    pub trace: Option<Trace>,
    /// The store has a start with this key.
    pub found_in_store: bool,
    /// What the ingress found wrong with the message.
    pub fault: Option<Refusal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Triggered {
    Started,
    Repeated,
    DeadLetter,
    CheckStore,
    /// So many workflows want a copy of the values that they must be sent by reference.
    SendByReference,
    /// There is no room now; the message stays in its stream.
    Later,
}

/// Adds versions and publishes them, all or none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deploy {
    pub organization: Name,
    pub versions: Vec<Version>,
    /// The catalog's position as the sender knew it, so that a late copy cannot undo a newer deploy.
    pub seen: Position,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetPaused {
    pub organization: Name,
    pub workflow: Name,
    pub paused: bool,
    /// As in [`Deploy`].
    pub seen: Position,
}

/// For shard 0. It also adds the key's organization, if that is new.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddKey(pub ApiKey);

/// A message of the WORK stream: a run wants an executor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dispatch {
    pub shard: Shard,
    pub run: RunId,
    /// The number that the claim will get.
    pub claim: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub dispatch: Dispatch,
    pub holder: Holder,
    /// The executor runs nothing else.
    pub alone: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Claimed {
    Granted(Grant),
    /// Its holder is not known to be dead. The dispatch should come round again.
    StillHeld,
    /// The run may be what stops executors: claim this dispatch with nothing else running.
    OnlyAlone(Dispatch),
    /// The dispatch is out of date.
    Gone,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub code: Program,
    pub read_only: bool,
    pub history: HistoryPage,
}

/// Part of the end of a history, which only the scheduler may have yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HistoryPage {
    /// Of the whole history.
    pub length: u32,
    /// The place of the first of `facts`. Those before it are in the store, or were not asked for.
    pub index: u32,
    pub facts: Vec<Fact>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub run: RunId,
    /// The fence: it is different for every claim.
    pub holder: Holder,
    /// How many facts were reported before these under this claim.
    pub offset: u32,
    pub facts: Vec<Fact>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reported {
    Committed,
    /// The sender does not hold the run any more, and must stop.
    NotHolder,
    /// An earlier report is missing, or this one has facts that a holder cannot report.
    Invalid,
}

/// Gives nothing for a run that is closed and in the store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetRun {
    pub organization: Name,
    pub run: RunId,
    pub watch: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetHistory {
    pub run: RunId,
    pub from: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetKey(pub Digest);

/// A page of published workflows, by name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetWorkflows {
    pub organization: Name,
    pub from: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetLimits;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetOpenRuns(pub ListRuns);

/// For shard 0.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetOrganizations;

/// The latest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetRebuild;
