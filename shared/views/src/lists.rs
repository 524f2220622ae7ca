//! The responses that are lists.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stepwell_model::messages::QueueStats;

use crate::access::{KeyView, OrganizationView, RestoredCredential, SecretView};
use crate::approvals::ApprovalView;
use crate::batches::BatchView;
use crate::deployments::VersionView;
use crate::events::DeadLetterView;
use crate::{LogView, RunView, ScheduleView, StepView, WorkflowView};

/// A response that is a list. Each response names its list field differently, so this trait lets a client page through
/// any of them.
pub trait List {
    type Item;

    fn items(&self) -> &[Self::Item];

    fn into_items(self) -> Vec<Self::Item>;

    /// Returns `None` on the last page, and for a list that has no pages.
    fn next_cursor(&self) -> Option<&str> {
        None
    }
}

macro_rules! lists {
    ($($name:ident$(<$life:lifetime>)? { $field:ident: $item:ty $(, $cursor:ident)? })*) => {$(
        #[derive(Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase")]
        pub struct $name$(<$life>)? {
            pub $field: Vec<$item>,
            $(#[doc = "The `cursor` of the next page, or null on the last page."] pub $cursor: Option<String>,)?
        }

        impl$(<$life>)? List for $name$(<$life>)? {
            type Item = $item;

            fn items(&self) -> &[$item] {
                &self.$field
            }

            fn into_items(self) -> Vec<$item> {
                self.$field
            }

            $(fn next_cursor(&self) -> Option<&str> {
                self.$cursor.as_deref()
            })?
        }
    )*};
}

lists! {
    Approvals { approvals: ApprovalView, next_cursor }
    Batches { batches: BatchView }
    DeadLetters { dead_letters: DeadLetterView, next_cursor }
    Keys { keys: KeyView }
    Logs<'a> { logs: LogView<'a>, next_cursor }
    Organizations { orgs: OrganizationView }
    Queues { queues: QueueStats }
    RestoredCredentials { credentials: RestoredCredential }
    Runs<'a> { runs: RunView<'a>, next_cursor }
    Schedules<'a> { schedules: ScheduleView<'a> }
    Secrets { secrets: SecretView }
    Steps<'a> { steps: StepView<'a>, next_cursor }
    Versions { versions: VersionView }
    Workflows<'a> { workflows: WorkflowView<'a> }
}
