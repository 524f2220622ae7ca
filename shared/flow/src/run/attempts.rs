//! One attempt of a step that does work.

use std::collections::BTreeMap;

use futures_channel::oneshot;
use stepwell_context::{Call, GuestMessage, Handle, IoResult, Operation, Owner, Retry, Thrown, WorkflowApi};
use stepwell_model::{Code, Failure, Timestamp};

use super::render::Renderer;
use super::{Machine, Scope, faulty};
use crate::json::Json;
use crate::plan::{Job, KEY, SECRETS, Work};

pub(super) fn failed(name: &str, message: String, retry: Retry) -> Thrown {
    Thrown { failure: Failure::new(Code::StepFailed, name, message), retry }
}

impl Machine {
    pub(super) async fn attempt(&self, call: Call, handle: Handle, work: usize, mut scope: Scope) {
        let work = &self.flow.works[work];
        scope[KEY] = self.flow.is_read[KEY].then(|| Json::of(&self.context.lock().step_key(call)));
        let outcome = self.perform(work, Owner::Attempt(handle), scope).await;
        self.with_context(|context, now| match outcome {
            Ok(None) => {}
            Ok(Some(result)) => {
                let output = result.map(|result| result.text().clone());
                context.send(GuestMessage::AttemptReturned { handle, output }, now);
            }
            Err(Thrown { mut failure, retry }) => {
                if failure.code == Code::ExpressionFailed {
                    failure.message = format!("step {:?}: {}", work.step, failure.message);
                }
                failure.message = context.mask(failure.message);
                let thrown = Thrown { failure: self.placed(work.place, failure), retry };
                context.send(GuestMessage::AttemptThrew { handle, thrown }, now);
            }
        });
    }

    /// Gives nothing for code, which tells its own outcome.
    async fn perform(&self, work: &Work, owner: Owner, mut scope: Scope) -> Result<Option<Option<Json>>, Thrown> {
        let mut secrets = BTreeMap::new();
        for name in &work.secrets {
            match self
                .operation(|context, now| context.start_operation(owner, Operation::ReadSecret { name }, now))
                .await?
                .1
            {
                IoResult::Value(secret) => secrets.insert(name, String::from_utf8_lossy(&secret).into_owned()),
                IoResult::Failed(why) => return Err(failed("Error", why, Retry::Never)),
                other => unreachable!("a secret is not read as {other:?}"),
            };
        }
        scope[SECRETS] = (!secrets.is_empty()).then(|| Json::of(&secrets));
        let render = Renderer { machine: self, scope: &scope, owner };
        Ok(Some(match &work.job {
            Job::Http(http) => Some(Box::pin(self.exchange(http, render)).await?),
            Job::Set(value) => render.value(value).map_err(faulty)?,
            Job::Fail(message) => return Err(failed("Error", render.text(message).map_err(faulty)?, Retry::Never)),
            Job::Task { .. } => unreachable!("a worker makes its attempts"),
            Job::Code(code) => {
                self.host.execute(render.evaluation(*code));
                return Ok(None);
            }
        }))
    }

    /// Starts or continues an operation, and waits for its result.
    pub(super) async fn operation(
        &self,
        begin: impl FnOnce(&mut WorkflowApi, Timestamp) -> Result<Handle, String>,
    ) -> Result<(Handle, IoResult), Thrown> {
        let refused = |why| failed("Error", why, Retry::Never);
        let (operation, (sender, result)) = (self.call(begin).map_err(refused)?, oneshot::channel());
        self.open.lock().operations.insert(operation, sender);
        Ok((operation, result.await.map_err(|why| refused(why.to_string()))?))
    }
}
