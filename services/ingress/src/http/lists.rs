//! The answers that are lists.

use schemars::JsonSchema;
use serde::Serialize;
use stepwell_model::task::QueueStand;
use stepwell_views as views;

use super::{approvals, batches, dead_letters, deployments, keys, organizations, restored, secrets, tasks, tools};

macro_rules! lists {
    ($($name:ident$(<$life:lifetime>)? { $field:ident: $item:ty $(, $cursor:ident)? })*) => {$(
        #[derive(Serialize, JsonSchema)]
        #[serde(rename_all = "camelCase")]
        pub(super) struct $name$(<$life>)? {
            pub $field: Vec<$item>,
            $(#[doc = "The `cursor` for what follows, if anything does."] pub $cursor: Option<String>,)?
        }
    )*};
}

lists! {
    Approvals { approvals: approvals::ApprovalView, next_cursor }
    Batches { batches: batches::Batch }
    DeadLetters { dead_letters: dead_letters::Letter, next_cursor }
    Keys { keys: keys::View }
    Logs<'a> { logs: views::LogView<'a>, next_cursor }
    Organizations { orgs: organizations::View }
    Queues { queues: QueueStand }
    Requests<'a> { requests: views::RequestView<'a>, next_cursor }
    RestoredCredentials { credentials: restored::View }
    Results { results: tasks::Outcome }
    Runs<'a> { runs: views::RunView<'a>, next_cursor }
    Schedules<'a> { schedules: views::ScheduleView<'a> }
    Secrets { secrets: secrets::Secret }
    Steps<'a> { steps: views::StepView<'a>, next_cursor }
    Tasks<'a> { tasks: views::TaskView<'a> }
    Timeline<'a> { events: views::TimelineEvent<'a>, next_cursor }
    Tools { tools: tools::Tool }
    Versions { versions: deployments::VersionView }
    Workflows<'a> { workflows: views::WorkflowView<'a> }
}
