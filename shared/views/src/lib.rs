//! The requests and responses of the HTTP API, which the ingress and the CLI share. A field with no value is left out.
//!
//! The server builds a view by borrowing from a record, and a client reads the same type with owned text. That is why
//! text is a `Cow`. Users' values stay JSON text, so that their numbers keep every digit.

pub mod access;
pub mod approvals;
pub mod batches;
pub mod control;
pub mod deployments;
mod error;
pub mod events;
mod extensible;
mod json;
pub mod lists;
mod requests;
mod run;
mod schedule;
mod steps;
mod task;
mod timeline;
pub mod waiting;
mod workflow;

pub use error::{CauseView, CausesView, ErrorResponse, ErrorView, RefusalView};
pub use extensible::{Extensible, from_label};
pub use json::{raw, set_fields};
pub use requests::{RequestView, requests};
pub use run::{BriefRunView, RunView, Timing, UnknownEffect};
pub use schedule::{RuleView, ScheduleView};
pub use steps::{Recovery, StepEffect, StepStatus, StepView, steps};
pub use task::{FetchedTask, TaskView};
pub use timeline::{LogView, Source, TimelineEvent, log_line, timeline_event};
pub use workflow::{SignatureView, TriggerView, WatchedWorkflow, WebhookView, WorkflowView};
