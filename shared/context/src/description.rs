//! What code sees as `run`.

use serde::Serialize;
use serde_json::value::RawValue;
use stepwell_model::{RunId, Value};

use crate::RunContext;

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Description<'a> {
    id: RunId,
    workflow: &'a str,
    version: &'a str,
    workflow_id: Option<&'a str>,
    trigger: Option<&'a RawValue>,
    first_run_id: RunId,
    original_run_id: RunId,
    parent_run_id: Option<RunId>,
    attempt: u32,
    environment: &'static str,
}

impl RunContext {
    /// JSON text.
    pub fn description(&self) -> String {
        let (accepted, usual) = (&self.acceptance, Default::default());
        let terms = accepted.terms.as_deref().unwrap_or(&usual);
        let description = Description {
            id: self.id,
            workflow: &accepted.workflow,
            version: &accepted.version,
            workflow_id: accepted.workflow_id.as_deref(),
            trigger: if let Some(Value::Inline(json)) = &accepted.source.trigger {
                serde_json::from_slice(json).ok()
            } else {
                None
            },
            first_run_id: terms.first_run.unwrap_or(self.id),
            original_run_id: terms.original_run.unwrap_or(self.id),
            parent_run_id: terms.parent,
            attempt: terms.retries + 1,
            environment: terms.environment(),
        };
        serde_json::to_string(&description).expect("it is plain data")
    }
}
