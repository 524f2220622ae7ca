//! The interface for the workflow's code, which calls it through its guest.
//!
//! An `Err(String)` means that the code has used something wrongly, and the guest throws it into the code.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use stepwell_model::{Acceptance, Memo, Rate, StateChange, StepDefaults, Timestamp};

use crate::{Call, GuestMessage, Handle, HistorySize, Operation, Owner, RateLimit, RunContext, StepCall};

/// A reference to a context, which allows only what workflow code may do.
#[derive(Clone)]
pub struct WorkflowHandle(pub(super) Arc<Mutex<RunContext>>);

/// The locked context.
pub struct WorkflowApi<'a>(MutexGuard<'a, RunContext>);

impl WorkflowHandle {
    pub fn lock(&self) -> WorkflowApi<'_> {
        WorkflowApi(self.0.lock())
    }
}

impl WorkflowApi<'_> {
    pub fn call_step(&mut self, owner: Owner, name: &str, step: StepCall, now: Timestamp) -> Result<Call, String> {
        match step {
            StepCall::Run { options } => self.0.call_run(owner, name, options, now),
            StepCall::Task { spec, options } => self.0.call_task(owner, name, spec, options, now),
            StepCall::Command(command) => self.0.call_command(owner, name, command, now),
            StepCall::Respond(response) => self.0.call_respond(owner, name, response, now),
        }
    }

    pub fn start_operation(&mut self, owner: Owner, operation: Operation, now: Timestamp) -> Result<Handle, String> {
        match operation {
            Operation::Timer(delay) => self.0.start_timer(owner, delay, now),
            Operation::Fetch(request) => self.0.start_request(owner, request, now),
            Operation::ReadSecret { name } => self.0.read_secret(owner, name),
            Operation::ReadState { key } => self.0.read_state(owner, key),
        }
    }

    pub fn send(&mut self, message: GuestMessage, now: Timestamp) {
        match message {
            GuestMessage::Completed { output } => self.0.complete(output, now),
            GuestMessage::Failed(failure) => self.0.fail(failure, now),
            GuestMessage::AttemptReturned { handle, output } => self.0.attempt_returned(handle, output, now),
            GuestMessage::AttemptThrew { handle, thrown } => self.0.attempt_threw(handle, thrown, now),
            GuestMessage::AbortSignalTaken { handle } => self.0.attempts.abort_signal_taken(handle),
            GuestMessage::WithdrawStep { call } => self.0.withdraw(call, now),
            GuestMessage::CancelOperation { operation } => self.0.cancel_operation(operation, now),
            GuestMessage::ReaderAnswered(answer) => self.0.reader_answered(answer, now),
            GuestMessage::UpdateEnded { id, answer } => self.0.update_ended(id, answer, now),
            GuestMessage::Log { owner, level, message } => self.0.log(owner, level, message, now),
            GuestMessage::UnhandledRejection { owner, reason } => self.0.log_rejection(owner, &reason, now),
        }
    }

    /// Asks for the next chunk of a response's body, or for all the rest.
    pub fn read_body(&mut self, operation: Handle, all: bool) -> Result<(), String> {
        self.0.read_body(operation, all)
    }

    /// Returns a response's body, if the whole body has arrived and none of it has been read.
    pub fn take_body(&mut self, operation: Handle) -> Option<Vec<u8>> {
        self.0.take_body(operation)
    }

    /// Writes a key of `state`. The write commits with the attempt's result, or not at all.
    pub fn write_state(&mut self, owner: Owner, key: &str, change: StateChange) -> Result<(), String> {
        self.0.write_state(owner, key, change)
    }

    pub fn upsert_memo(&mut self, owner: Owner, change: Memo, now: Timestamp) -> Result<(), String> {
        self.0.upsert_memo(owner, change, now)
    }

    /// Notes that the code has a handler for this update.
    pub fn on_update(&mut self, owner: Owner, name: &str) -> Result<(), String> {
        self.0.on_update(owner, name)
    }

    pub fn continue_as_new(&mut self, owner: Owner, input: Option<Bytes>, now: Timestamp) -> Result<(), String> {
        self.0.continue_as_new(owner, input, now)
    }

    pub fn acceptance(&self) -> &Acceptance {
        self.0.run.acceptance()
    }

    /// Returns the JSON text of what the code sees as `run`.
    pub fn description(&self) -> String {
        self.0.run.description()
    }

    /// Returns whether the run started on 0.1.0. If so, the code must get the answers that 0.1.0 returned, even wrong
    /// answers, or a replay could take another path.
    pub fn started_on_first_release(&self) -> bool {
        self.0.run.began_on_first_release()
    }

    pub fn history_size(&self) -> HistorySize {
        self.0.deliveries.history_size()
    }

    pub fn step_defaults(&self) -> StepDefaults {
        self.0.run.step_defaults()
    }

    pub fn rate_limit(&self, rate: &Rate<String>, step: &str) -> RateLimit {
        RateLimit::new(rate, &self.0.run.acceptance().workflow, step)
    }

    /// Returns the time from which the next sleep or wait of this name counts. A reset does not restart that clock.
    pub fn start_of_wait(&self, name: &str, now: Timestamp) -> Timestamp {
        self.0.calls.start_of_wait(name, now)
    }

    /// Returns when the attempt must be over, if it is still running.
    pub fn deadline(&self, attempt: Handle) -> Option<Timestamp> {
        self.0.attempts.deadline(attempt)
    }

    /// Returns the time as `owner` may see it.
    pub fn clock(&self, owner: Owner, now: Timestamp) -> Timestamp {
        if matches!(owner, Owner::Attempt(_)) { now } else { self.0.deliveries.clock() }
    }

    /// Fills `bytes` with random bytes. Outside steps, they are the same on every replay.
    pub fn fill_random(&mut self, owner: Owner, bytes: &mut [u8]) {
        self.0.fill_random(owner, bytes);
    }

    /// Returns the idempotency key of an open step, which is the same for all its attempts.
    pub fn step_key(&self, call: Call) -> Option<String> {
        self.0.step_key(call)
    }

    /// Returns the idempotency key that the next call of a step with this name will have.
    pub fn next_step_key(&self, name: &str) -> String {
        self.0.next_step_key(name)
    }

    /// Returns the key of `step.idempotencyKey(name)`.
    pub fn named_key(&mut self, owner: Owner, name: &str) -> String {
        self.0.named_key(owner, name)
    }

    pub fn has_secrets(&self) -> bool {
        !self.0.secrets.names().is_empty()
    }

    /// Hides the secrets that the code has read. The caller must do this before it shortens the text.
    pub fn mask(&self, text: String) -> String {
        self.0.secrets.mask(text)
    }
}
