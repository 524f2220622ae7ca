//! Topics, which are what triggers listen to. Webhook requests and the ends of runs are routed like published events,
//! under names that no event can have.

use serde::{Deserialize, Serialize};

use crate::Name;

/// The name that a trigger uses to match every workflow.
pub const ANY_WORKFLOW: &str = "*";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topic<'a> {
    Event(&'a str),
    /// This variant and the next two hold a workflow's name.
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

    /// Returns the key that declares a trigger for this topic, and the key's value.
    pub fn parts(self) -> (&'static str, &'a str) {
        match self {
            Self::Event(event) => ("event", event),
            Self::Webhook(workflow) => ("webhook", workflow),
            Self::Error(workflow) => ("error", workflow),
            Self::RunFinished(workflow) => ("runFinished", workflow),
        }
    }

    /// Returns the topic's name. The names of topics that are not events contain a space, which neither a NATS subject
    /// nor an event's name can have.
    pub fn name(self) -> Name {
        match (self, self.parts()) {
            (Self::Event(event), _) => event.into(),
            (_, (kind, workflow)) => smol_str::format_smolstr!("{kind} of {workflow}"),
        }
    }

    /// Returns the `origin_ref` of the runs that this topic starts.
    pub fn origin_ref(self) -> Name {
        match self {
            Self::Event(event) => event.into(),
            _ => self.parts().0.into(),
        }
    }

    pub fn is_run_end(self) -> bool {
        matches!(self, Self::Error(_) | Self::RunFinished(_))
    }
}

/// The ended runs that led to a run through triggers, including by way of child runs and events. The ancestry keeps
/// error and run-finished triggers from looping.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TriggerAncestry {
    /// The workflows of the runs along the way, starting with the first run that ended. The end of a later run starts
    /// none of these workflows.
    pub workflows: Vec<Name>,
    /// Whether one of the triggers along the way matched every workflow.
    pub matched_any_workflow: bool,
}

impl TriggerAncestry {
    pub fn through(mut self, workflow: &Name) -> Self {
        if !self.workflows.contains(workflow) {
            self.workflows.push(workflow.clone());
        }
        self
    }
}
