//! What a trigger listens to. Webhooks and the ends of runs go the way of events, under names that no event can have.

use serde::{Deserialize, Serialize};

use crate::Name;

/// In place of a workflow's name.
pub const ANY_WORKFLOW: &str = "*";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topic<'a> {
    Event(&'a str),
    /// Each of these has a workflow's name.
    Webhook(&'a str),
    Error(&'a str),
    RunFinished(&'a str),
}

impl<'a> Topic<'a> {
    pub fn of(name: &'a str) -> Self {
        match name.split_once(" of ") {
            Some(("webhook", workflow)) => Self::Webhook(workflow),
            Some(("error", workflow)) => Self::Error(workflow),
            Some(("runFinished", workflow)) => Self::RunFinished(workflow),
            _ => Self::Event(name),
        }
    }

    /// The key that declares such a trigger, and its value.
    pub fn parts(self) -> (&'static str, &'a str) {
        match self {
            Self::Event(event) => ("event", event),
            Self::Webhook(workflow) => ("webhook", workflow),
            Self::Error(workflow) => ("error", workflow),
            Self::RunFinished(workflow) => ("runFinished", workflow),
        }
    }

    /// Neither a NATS subject nor an event's name has a space.
    pub fn name(self) -> Name {
        match (self, self.parts()) {
            (Self::Event(event), _) => event.into(),
            (_, (kind, workflow)) => smol_str::format_smolstr!("{kind} of {workflow}"),
        }
    }

    /// Of the runs that it starts.
    pub fn origin_ref(self) -> Name {
        if let Self::Event(event) = self { event } else { self.parts().0 }.into()
    }

    pub fn is_about_an_end(self) -> bool {
        matches!(self, Self::Error(_) | Self::RunFinished(_))
    }
}

/// The ends of runs that a run stems from, through any children and events. It keeps such triggers out of circles.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    /// Of the runs on the way, from the first that ended. None of them is started by a later end.
    pub workflows: Vec<Name>,
    /// One of the triggers was for any workflow.
    pub caught_by_any: bool,
}

impl Lineage {
    pub fn through(mut self, workflow: &Name) -> Self {
        if !self.workflows.contains(workflow) {
            self.workflows.push(workflow.clone());
        }
        self
    }
}
