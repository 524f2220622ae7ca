//! Makes the [`Guest`] that runs a bundle: a sandbox for TypeScript, or the interpreter for a flow.
//!
//! This is the only place that chooses between them. The tests are in the crate `testkit`, which runs both kinds.

mod flow;

use std::sync::Arc;

use stepwell_context::Guest;
use stepwell_flow::Flow;
use stepwell_model::bundle::{Build, Bundle, Problem};
use stepwell_model::codec::{self, DecodeError};
use stepwell_model::{Failure, Limits};
use stepwell_sandbox::{Sandbox, Watch};

use flow::FlowGuest;

/// A bundle from which any number of guests can be made.
#[derive(Clone)]
pub struct Program {
    javascript: Arc<stepwell_sandbox::Program>,
    flow: Option<Arc<Flow>>,
}

impl Program {
    pub fn new(bundle: Bundle) -> Result<Self, DecodeError> {
        let flow = decode_flow(&bundle)?.map(Arc::new);
        Ok(Self { javascript: stepwell_sandbox::Program::new(bundle), flow })
    }

    /// Evaluates the bundle's modules, so it takes as long as they do. `watch` can stop that, and the guest later on.
    pub fn new_guest(&self, limits: &Arc<Limits>, watch: Arc<Watch>) -> Result<Box<dyn Guest>, Failure> {
        let sandbox = Sandbox::new(&self.javascript, limits, watch)?;
        Ok(match &self.flow {
            Some(flow) => Box::new(FlowGuest::new(flow.clone(), sandbox, limits.value_bytes)),
            None => Box::new(sandbox),
        })
    }
}

/// Finds the workflows in bundles that have just been compiled.
pub fn describe(bundles: Vec<Bundle>, limits: &Arc<Limits>) -> Result<Vec<Build>, Vec<Problem>> {
    stepwell_sandbox::describe(bundles, limits, |bundle| {
        let flow = decode_flow(bundle).expect("this release has just made the bundle")?;
        Some(flow.definition)
    })
}

fn decode_flow(bundle: &Bundle) -> Result<Option<Flow>, DecodeError> {
    bundle.flow.as_ref().map(|file| codec::decode(&file.plan)).transpose()
}
