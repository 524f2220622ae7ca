//! Which runs a list, a count or a batch is about.
//!
//! A filter is a list of conditions, and this file alone says what each condition means. To add a condition, give it
//! a field in [`RunFilter`] and a variant in [`RunCondition`]. The stores need no change, because they check a
//! condition that they have no column or index for against the run's record.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Code, Name, Origin, Run, RunId, Status, StatusGroup, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunFilter {
    pub status: Option<Status>,
    pub state: Option<StatusGroup>,
    pub workflow: Option<Name>,
    pub origin: Option<Origin>,
    pub workflow_id: Option<String>,
    pub version: Option<Name>,
    pub error_code: Option<Code>,
    pub parent_run_id: Option<RunId>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub include_test: Option<bool>,
    pub environment: Option<Environment>,
    /// Runs with a change that may or may not have taken effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unknown_effects: Option<bool>,
    /// Open runs that were restored, and that nobody has released yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needs_release: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Environment {
    Production,
    Test,
}

/// One thing that must be true of a run for the run to match a filter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunCondition<'a> {
    Status(Status),
    State(StatusGroup),
    Workflow(&'a str),
    Origin(Origin),
    WorkflowId(&'a str),
    Version(&'a str),
    ErrorCode(Code),
    Parent(RunId),
    StartedSince(Timestamp),
    StartedBefore(Timestamp),
    IsTest(bool),
    HasUnknownEffects(bool),
    NeedsRelease(bool),
}

impl RunCondition<'_> {
    pub fn holds_for(self, run: &Run) -> bool {
        match self {
            Self::Status(status) => run.status() == status,
            Self::State(group) => run.status().group() == group,
            Self::Workflow(name) => run.workflow == name,
            Self::Origin(origin) => run.origin == origin,
            Self::WorkflowId(id) => run.workflow_id.as_deref() == Some(id),
            Self::Version(version) => run.version == version,
            Self::ErrorCode(code) => run.error().is_some_and(|error| error.code == code),
            Self::Parent(parent) => run.parameters().parent == Some(parent),
            Self::StartedSince(time) => run.started_at >= time,
            Self::StartedBefore(time) => run.started_at < time,
            Self::IsTest(wanted) => run.is_test() == wanted,
            Self::HasUnknownEffects(wanted) => run.has_unknown_effects() == wanted,
            Self::NeedsRelease(wanted) => (run.is_open() && run.needs_release()) == wanted,
        }
    }
}

impl RunFilter {
    /// Returns the conditions that a matching run must all meet.
    pub fn conditions(&self) -> impl Iterator<Item = RunCondition<'_>> {
        // The pattern names every field, so that a new field does not compile until it is handled here.
        let Self {
            status,
            state: _,
            workflow,
            origin,
            workflow_id,
            version,
            error_code,
            parent_run_id,
            since,
            until,
            include_test,
            environment,
            unknown_effects,
            needs_release,
        } = self;
        let is_test = match environment {
            Some(environment) => Some(*environment == Environment::Test),
            None if *include_test == Some(true) => None,
            None => Some(false),
        };
        [
            status.map(RunCondition::Status),
            // A status implies its state, and the stores have indexes by state.
            self.group().map(RunCondition::State),
            workflow.as_deref().map(RunCondition::Workflow),
            origin.map(RunCondition::Origin),
            workflow_id.as_deref().map(RunCondition::WorkflowId),
            version.as_deref().map(RunCondition::Version),
            error_code.map(RunCondition::ErrorCode),
            parent_run_id.map(RunCondition::Parent),
            since.map(RunCondition::StartedSince),
            until.map(RunCondition::StartedBefore),
            is_test.map(RunCondition::IsTest),
            unknown_effects.map(RunCondition::HasUnknownEffects),
            needs_release.map(RunCondition::NeedsRelease),
        ]
        .into_iter()
        .flatten()
    }

    pub fn matches(&self, run: &Run) -> bool {
        self.conditions().all(|condition| condition.holds_for(run))
    }

    /// Returns the state that a matching run must be in, if the filter names a state or a status.
    pub fn group(&self) -> Option<StatusGroup> {
        self.state.or(self.status.map(Status::group))
    }

    /// Returns true if only open runs can match. The scheduler answers such a list in place of the store.
    pub fn is_for_open_runs(&self) -> bool {
        self.needs_release == Some(true) || self.group().is_some_and(StatusGroup::is_open)
    }
}
