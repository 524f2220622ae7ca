//! A user's test file, in a sandbox that has no run. It reaches the outside only by the messages of `js/trial.js`.

use std::sync::Arc;

use rquickjs::Function;
use stepwell_context::{Owner, Thrown};
use stepwell_model::{Failure, Limits};

use crate::guard::Stretch;
use crate::thrown::Encoded;
use crate::{Program, Sandbox, loader};

pub struct Script(Sandbox);

impl Script {
    pub fn load(program: &Arc<Program>, limits: &Arc<Limits>) -> Result<Self, Failure> {
        let mut sandbox = Sandbox::empty(program, limits, Arc::default())?;
        sandbox.inner.session.lock().printed = Some(Vec::new());
        let loaded = sandbox.load_alone().map_err(|error| error.into_thrown(program).failure);
        sandbox.inner.failure().map_or(loaded, Err).map(|()| Self(sandbox))
    }

    /// Gives the JSON array of the messages that it has sent once it has nothing more to do.
    pub fn send(&mut self, json: &str) -> Result<String, Failure> {
        let Sandbox { context, inner, .. } = &self.0;
        let sent = context.with(|ctx| {
            let trial = loader::built_in(&ctx, "trial.js")?;
            inner.stretch(&ctx, Owner::Workflow, Stretch::Workflow, || trial.get::<_, Function>("hear")?.call((json,)));
            trial.get::<_, Function>("takeSent")?.call(())
        });
        inner.failure().map_or(sent.map_err(crate::sandbox::broken), Err)
    }

    /// An error of one of its messages.
    pub fn thrown(&self, encoded: &str) -> Thrown {
        Encoded::parse(encoded).into_thrown(&self.0.inner.program)
    }

    pub fn take_printed(&mut self) -> Vec<String> {
        self.0.inner.session.lock().printed.replace(Vec::new()).unwrap_or_default()
    }
}
