//! The steps that wait for an answer from the scheduler.

use serde::{Deserialize, Serialize};

use crate::{OpenTask, Pattern, RunId, StepId, Timestamp};

/// A step that the scheduler has yet to answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub step: StepId,
    pub until: Option<Timestamp>,
    pub what: Awaited,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Awaited {
    #[serde(rename = "Event")]
    Event(Pattern),
    /// An approval. `index` is the index of the step's command in the history.
    #[serde(rename = "Approval")]
    Approval { since: Timestamp, index: u32 },
    /// A child run. `own` is false if this run did not start the child, which is then not stopped along with this run.
    #[serde(rename = "Child")]
    Child {
        run: RunId,
        own: bool,
        /// The child's side effects. A child that has any is registered once more when it ends. Earlier releases left
        /// this field out.
        #[serde(default)]
        effects: Option<Box<crate::EffectsReport>>,
    },
    #[serde(rename = "Task")]
    Task(Box<OpenTask>),
}

/// A step of another run that waits for this run to end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Awaiter {
    pub run: RunId,
    pub step: StepId,
}
