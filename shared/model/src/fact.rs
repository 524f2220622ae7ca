//! A run's history: the facts about it, in order.

use serde::{Deserialize, Serialize};

use crate::{Digest, Failure, Name, NodeId, StepId, Timestamp, Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fact {
    pub at: Timestamp,
    pub kind: FactKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FactKind {
    // Written by the scheduler.
    Accepted(Box<Acceptance>),
    Claimed(Holder),
    Woken,
    /// The holder went silent, perhaps in the middle of steps.
    HolderLost,
    // Reported by the holder.
    Step(StepId, StepFact),
    Log(LogLine),
    Request(Box<RequestRecord>),
    Suspended(Wait),
    /// The holder gave the run up between steps.
    HandedBack,
    // Written by either.
    Ended(Ending),
}

/// All that a run starts from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Acceptance {
    pub organization: Name,
    pub workflow: Name,
    pub version: Name,
    pub workflow_id: Option<String>,
    pub origin: Origin,
    pub origin_ref: Name,
    pub input: Value,
    /// What code sees as `run.trigger`.
    pub trigger: Option<Value>,
    /// The source of the run's idempotency keys, and of its random numbers outside steps.
    pub seed: Digest,
    /// The hash of the key by which a repeat of this start is known.
    pub start_key: Option<Digest>,
    pub trace: Option<crate::Trace>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    Trigger,
    Api,
    Dashboard,
    Mcp,
    Schedule,
    Workflow,
    Agent,
    Rerun,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub executor: NodeId,
    /// Tells a repeat of one claim from another claim by the same executor.
    pub ticket: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StepFact {
    /// Left out for a try that ends before anything could have seen it running.
    TryStarted {
        attempt: u32,
    },
    /// Committed before a changing request leaves. `key` is the hash of its `Idempotency-Key`.
    EffectBegun {
        key: Option<Digest>,
    },
    /// A request that had begun an effect never left, or got an error status.
    EffectRefused {
        key: Option<Digest>,
    },
    TryFailed {
        attempt: u32,
        started_at: Timestamp,
        error: Box<Failure>,
        retry_at: Timestamp,
    },
    SleepStarted {
        until: Timestamp,
    },
    /// The order of these facts is the order in which the code gets results.
    Finished {
        kind: StepKind,
        attempt: u32,
        started_at: Timestamp,
        outcome: Outcome,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StepKind {
    Run,
    Sleep,
}

/// `Ok(None)` is JavaScript's `undefined`.
pub type Outcome = Result<Option<Value>, Box<Failure>>;

/// The try of a step that did something.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TryId {
    pub step: StepId,
    pub attempt: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogLine {
    /// None for code outside steps.
    pub source: Option<TryId>,
    pub level: Level,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestRecord {
    pub source: TryId,
    pub method: Name,
    pub url: String,
    pub started_at: Timestamp,
    pub status: Option<u16>,
    pub error: Option<String>,
    pub request_bytes: u64,
    pub response_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    pub on: WaitingOn,
    pub until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum WaitingOn {
    Timer,
    Retry,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Completed(Option<Value>),
    Failed(Box<Failure>),
    Terminated(Box<Failure>),
}

impl Fact {
    /// Roughly the fact's size in a message, and never much less.
    pub fn weight(&self) -> usize {
        let source = |source: &TryId| source.step.name.len();
        let text = match &self.kind {
            FactKind::Accepted(acceptance) => {
                let names = acceptance.workflow.len() + acceptance.origin_ref.len();
                let trigger = acceptance.trigger.as_ref().map_or(0, Value::inline_bytes);
                100 + names + trigger + acceptance.workflow_id.as_ref().map_or(0, String::len)
            }
            FactKind::Step(
                step,
                StepFact::TryFailed { error, .. } | StepFact::Finished { outcome: Err(error), .. },
            ) => step.name.len() + error.weight(),
            FactKind::Step(step, _) => step.name.len(),
            FactKind::Log(line) => line.message.len() + line.source.as_ref().map_or(0, source),
            FactKind::Request(request) => {
                source(&request.source) + request.url.len() + request.error.as_ref().map_or(0, String::len)
            }
            FactKind::Ended(Ending::Failed(error) | Ending::Terminated(error)) => error.weight(),
            _ => 0,
        };
        80 + text + self.kind.value().map_or(0, Value::inline_bytes)
    }
}

/// Takes as many of `facts` as go into one message.
pub fn page(facts: &mut impl Iterator<Item = Fact>) -> Vec<Fact> {
    let (mut page, mut bytes) = (Vec::new(), 0);
    while bytes < PAGE_BYTES
        && let Some(fact) = facts.next()
    {
        bytes += fact.weight();
        page.push(fact);
    }
    page
}

/// A page ends with the fact that takes it past this weight.
pub const PAGE_BYTES: usize = 128 * 1024;

impl FactKind {
    /// Whether a holder may report it.
    pub fn is_reportable(&self) -> bool {
        !matches!(self, Self::Accepted(_) | Self::Claimed(_) | Self::Woken | Self::HolderLost)
    }

    /// Whether the holder lets go of the run by reporting it.
    pub fn releases(&self) -> bool {
        matches!(self, Self::Suspended(_) | Self::HandedBack | Self::Ended(_))
    }

    pub fn value(&self) -> Option<&Value> {
        match self {
            Self::Accepted(acceptance) => Some(&acceptance.input),
            Self::Step(_, StepFact::Finished { outcome: Ok(value), .. }) | Self::Ended(Ending::Completed(value)) => {
                value.as_ref()
            }
            _ => None,
        }
    }

    pub fn output_mut(&mut self) -> Option<&mut Value> {
        match self {
            Self::Step(_, StepFact::Finished { outcome: Ok(value), .. }) | Self::Ended(Ending::Completed(value)) => {
                value.as_mut()
            }
            _ => None,
        }
    }
}
