//! What is fixed about a run, and what its code sees of that as `run`.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde_json::value::RawValue;
use stepwell_model::{Acceptance, Code, Failure, Holder, Limits, Outcome, Plan, RunId, StepDefaults, Value};

/// The approximate memory that a waiting step holds besides its values.
const STEP_OVERHEAD_BYTES: usize = 1024;

pub(crate) struct RunInfo {
    id: RunId,
    acceptance: Box<Acceptance>,
    limits: Arc<Limits>,
    read_only: bool,
    step_defaults: StepDefaults,
    began_on_first_release: bool,
}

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

impl RunInfo {
    pub fn new(
        id: RunId,
        acceptance: Box<Acceptance>,
        limits: Arc<Limits>,
        read_only: bool,
        step_defaults: StepDefaults,
    ) -> Self {
        Self { id, acceptance, limits, read_only, step_defaults, began_on_first_release: false }
    }

    /// Adopts the seed of an earlier child of the same parent, because this run must derive the same keys as that
    /// child.
    pub fn take_over_from(&mut self, earlier: Acceptance) {
        self.acceptance.source.seed = earlier.source.seed;
        if earlier.has_continued() {
            self.acceptance.source.input = earlier.source.input;
        }
    }

    pub fn replay_first_claim(&mut self, holder: Holder) {
        self.began_on_first_release = holder.edition == 0;
    }

    pub fn id(&self) -> RunId {
        self.id
    }

    pub fn acceptance(&self) -> &Acceptance {
        &self.acceptance
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    pub fn step_defaults(&self) -> StepDefaults {
        self.step_defaults
    }

    pub fn began_on_first_release(&self) -> bool {
        self.began_on_first_release
    }

    pub fn plan(&self) -> Option<&Plan> {
        self.acceptance.parameters.as_ref()?.plan.as_deref()
    }

    pub fn dispatch_cpu(&self) -> Duration {
        self.plan().and_then(|plan| plan.cpu_per_dispatch).map_or(self.limits.dispatch_cpu, |span| span.0)
    }

    /// Turns JSON text into a result, or into an error if it is too large. `what` names the value for that error.
    pub fn check_size(&self, what: impl Fn() -> String, json: Option<Bytes>) -> Outcome {
        match json {
            Some(json) if json.len() > self.limits.value_bytes => {
                let what = format!("{} has {} bytes of JSON", what(), json.len());
                Err(Box::new(Failure::limit(Code::ValueTooLarge, "maxStepOutputBytes", self.limits.value_bytes, what)))
            }
            json => Ok(json.map(Value::Inline)),
        }
    }

    /// Returns the memory that a step with values of these sizes holds while it waits.
    pub fn memory_for_step(&self, sizes: impl Iterator<Item = usize>) -> Result<usize, String> {
        let limit = self.limits.value_bytes;
        let too_large = |bytes| format!("limit maxStepOutputBytes={limit} was reached by a value of {bytes} bytes");
        let mut total = STEP_OVERHEAD_BYTES;
        for bytes in sizes {
            if bytes > limit {
                return Err(too_large(bytes));
            }
            total += bytes;
        }
        Ok(total)
    }

    /// Returns the JSON text of `run`.
    pub fn description(&self) -> String {
        let accepted = &self.acceptance;
        let defaults = Default::default();
        let parameters = accepted.parameters.as_deref().unwrap_or(&defaults);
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
            first_run_id: parameters.first_run.unwrap_or(self.id),
            original_run_id: parameters.original_run.unwrap_or(self.id),
            parent_run_id: parameters.parent,
            attempt: parameters.retries + 1,
            environment: parameters.environment(),
        };
        serde_json::to_string(&description).expect("it is plain data")
    }
}
