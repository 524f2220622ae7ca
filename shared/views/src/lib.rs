//! Records as the API shows them. A field with no value is left out.

mod error;
mod facts;
mod requests;
mod run;
mod schedule;
mod steps;
mod task;
mod workflow;

use serde::Serialize;
use serde_json::value::RawValue;
use stepwell_model::{Code, Refusal};

pub use error::ErrorView;
pub use facts::{LogView, TimelineEvent, log_line, timeline_event};
pub use requests::{RequestView, requests};
pub use run::{BriefRunView, RunView};
pub use schedule::{RuleView, ScheduleView};
pub use steps::{StepView, steps};
pub use task::{Given, TaskView};
pub use workflow::WorkflowView;

/// A stored value goes into an answer as its own bytes, so that no digit or escape changes.
pub fn raw(json: &[u8]) -> Result<&RawValue, Refusal> {
    serde_json::from_slice(json)
        .map_err(|error| Refusal::new(Code::Unavailable, format!("a stored value is damaged: {error}")))
}

/// Those of a struct's fields that have a value.
pub fn set_fields(record: &impl Serialize) -> serde_json::Map<String, serde_json::Value> {
    let serde_json::Value::Object(mut fields) = serde_json::json!(record) else {
        unreachable!("a struct is an object")
    };
    fields.retain(|_, value| !value.is_null());
    fields
}
