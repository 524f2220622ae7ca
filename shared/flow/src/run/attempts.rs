//! Executes one attempt of a work step.

use std::collections::BTreeMap;

use futures_channel::oneshot;
use stepwell_context::{Call, GuestMessage, Handle, IoResult, Operation, Owner, Retry, Thrown, WorkflowApi};
use stepwell_model::{Code, Failure, Timestamp};

use super::render::Renderer;
use super::{Machine, Scope, expression_error};
use crate::json::Json;
use crate::plan::{Job, KEY, SECRETS, Work};

pub(super) fn step_error(name: &str, message: String, retry: Retry) -> Thrown {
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
                let thrown = Thrown { failure: self.with_location(work.location, failure), retry };
                context.send(GuestMessage::AttemptThrew { handle, thrown }, now);
            }
        });
    }

    /// Does the work and returns its result. Returns `Ok(None)` for a code step, whose JavaScript reports the outcome
    /// to the context itself.
    async fn perform(&self, work: &Work, owner: Owner, mut scope: Scope) -> Result<Option<Option<Json>>, Thrown> {
        let mut secrets = BTreeMap::new();
        for name in &work.secrets {
            let (_, result) = self
                .operation(|context, now| context.start_operation(owner, Operation::ReadSecret { name }, now))
                .await?;
            match result {
                IoResult::Value(secret) => secrets.insert(name, String::from_utf8_lossy(&secret).into_owned()),
                IoResult::Failed(why) => return Err(step_error("Error", why, Retry::Never)),
                other => unreachable!("a secret is not read as {other:?}"),
            };
        }
        scope[SECRETS] = (!secrets.is_empty()).then(|| Json::of(&secrets));
        let render = Renderer { machine: self, scope: &scope, owner };
        Ok(Some(match &work.job {
            Job::Http(http) => Some(Box::pin(self.http_step(http, render)).await?),
            Job::Set(value) => render.value(value).map_err(expression_error)?,
            Job::Fail(message) => {
                return Err(step_error("Error", render.text(message).map_err(expression_error)?, Retry::Never));
            }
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
        start: impl FnOnce(&mut WorkflowApi, Timestamp) -> Result<Handle, String>,
    ) -> Result<(Handle, IoResult), Thrown> {
        let refused = |why| step_error("Error", why, Retry::Never);
        let operation = self.call(start).map_err(refused)?;
        let (sender, result) = oneshot::channel();
        self.open.lock().operations.insert(operation, sender);
        Ok((operation, result.await.map_err(|why| refused(why.to_string()))?))
    }
}
