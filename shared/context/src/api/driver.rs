//! The interface for the driver, which connects a run to the scheduler and the store.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use stepwell_model::messages::SecretRead;
use stepwell_model::{Acceptance, AttemptId, Failure, HistoryEvent, Name, RunId, StateKey, StepId, Timestamp};

use super::transport::TransportHandle;
use super::workflow::WorkflowHandle;
use crate::{Handle, HistorySize, Json, Output, RunContext};
use bytes::Bytes;

/// The driver's reference to a context. The handles of the other two parties are made from this handle.
#[derive(Clone)]
pub struct DriverHandle(Arc<Mutex<RunContext>>);

/// The locked context.
pub struct DriverApi<'a>(MutexGuard<'a, RunContext>);

impl DriverHandle {
    pub fn new(context: RunContext) -> Self {
        Self(Arc::new(Mutex::new(context)))
    }

    pub fn for_workflow(&self) -> WorkflowHandle {
        WorkflowHandle(self.0.clone())
    }

    pub fn for_transport(&self) -> TransportHandle {
        TransportHandle(self.0.clone())
    }

    /// Locks the context, or returns `None` after `timeout`. A thread that crashes inside the context never unlocks it.
    pub fn try_lock_for(&self, timeout: Duration) -> Option<DriverApi<'_>> {
        self.0.try_lock_for(timeout).map(DriverApi)
    }

    pub(crate) fn context(&self) -> MutexGuard<'_, RunContext> {
        self.0.lock()
    }

    pub fn lock(&self) -> DriverApi<'_> {
        DriverApi(self.0.lock())
    }
}

impl DriverApi<'_> {
    pub fn id(&self) -> RunId {
        self.0.run.id()
    }

    pub fn acceptance(&self) -> &Acceptance {
        self.0.run.acceptance()
    }

    /// Passes on the next events of the history. They may include events that the driver itself has reported.
    pub fn receive(&mut self, events: impl IntoIterator<Item = HistoryEvent>) {
        self.0.receive(events);
    }

    pub fn take_output(&mut self) -> Output {
        self.0.record_attempt_starts();
        self.0.outbox.take()
    }

    /// Takes the output while the guest may still be running. The last event of the claim is left out, because an
    /// update's result and the CPU time may still have to be recorded before that event.
    pub fn take_output_so_far(&mut self) -> Output {
        self.0.record_attempt_starts();
        self.0.outbox.take_before_release()
    }

    /// Supplies the bytes that [`crate::Idle::Needs`] asked for.
    pub fn provide(&mut self, bytes: Bytes) {
        self.0.deliveries.provide(bytes);
    }

    /// Returns where a key of [`Output::reads`] is stored.
    pub fn state_key(&self, key: String) -> StateKey {
        let acceptance = self.0.run.acceptance();
        StateKey::new(&acceptance.organization, &acceptance.workflow, acceptance.is_test(), key)
    }

    /// Answers one of [`Output::reads`] with the committed value.
    pub fn state_arrived(&mut self, operation: Handle, json: Option<Bytes>) {
        self.0.state_arrived(operation, json);
    }

    /// Answers one of [`Output::secrets`].
    pub fn secret_arrived(&mut self, operation: Handle, name: &str, read: SecretRead, now: Timestamp) {
        self.0.secret_arrived(operation, name, read, now);
    }

    /// Returns the secrets that the run has read. A step may have returned one, so the driver must pass each value to
    /// [`Self::hide`] before the code runs.
    pub fn secrets_read(&self) -> Vec<Name> {
        self.0.secrets.names().iter().cloned().collect()
    }

    pub fn hide(&mut self, secret: &str) {
        self.0.secrets.hide(secret);
    }

    /// Stops new attempts from starting, and releases the claim once the running attempts have ended.
    pub fn wind_down(&mut self) {
        self.0.phase.wind_down();
    }

    /// Fails the run because its guest cannot be used any more. If the run has undos, the next claim runs them.
    pub fn crash(&mut self, failure: Failure, now: Timestamp) {
        self.0.crash(failure, now);
    }

    /// Returns whether the context and its guest are as a replay would leave them.
    pub fn is_resumable(&self) -> bool {
        self.0.phase.is_resumable()
    }

    /// Returns whether a step has finished under this claim.
    pub fn has_finished_a_step(&self) -> bool {
        self.0.steps.has_finished_step()
    }

    pub fn has_running_attempts(&self) -> bool {
        !self.0.attempts.is_empty()
    }

    /// Returns the id of an attempt, which must be running.
    pub fn attempt_id(&self, attempt: Handle) -> AttemptId {
        self.0.attempt_id(&self.0.attempts[attempt])
    }

    /// Returns the steps that the code has called, in order. Tracing starts at the first call of this method.
    pub fn trace(&mut self) -> &[StepId] {
        self.0.calls.trace()
    }

    pub fn history_size(&self) -> HistorySize {
        self.0.deliveries.history_size()
    }

    /// Returns how long the code may compute under one claim.
    pub fn dispatch_cpu(&self) -> Duration {
        self.0.run.dispatch_cpu()
    }

    /// Returns roughly how much memory the context holds while the run is suspended.
    pub fn bytes(&self) -> usize {
        let RunContext { run, commands, inbox, undos, secrets, .. } = &*self.0;
        run.acceptance().source.input.inline_bytes()
            + commands.bytes()
            + inbox.bytes()
            + undos.bytes()
            + secrets.bytes()
    }

    /// Turns this claim into a replay whose output is discarded, and which ends by running a query.
    pub fn inspect(&mut self, query: Name, argument: Option<String>, is_open: bool) {
        self.0.inspect(query, argument, is_open);
    }

    /// Returns the answer to the query that was passed to [`Self::inspect`].
    pub fn take_inspection(&mut self) -> Option<Json> {
        self.0.handlers.take_inspection()
    }
}
