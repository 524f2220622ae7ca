//! What a guest must be able to do.

use std::time::Duration;

use stepwell_model::Failure;

use crate::{Action, CpuAllowance, WorkflowHandle};

/// Whatever runs a workflow's code: the sandbox, or the flow interpreter.
///
/// A guest serves one run at a time. It receives [`Action`]s, and makes the code's calls through the
/// [`WorkflowHandle`] that it was attached to. Drivers use a guest only through [`crate::AttachedGuest`], which calls
/// these methods in the order in which they are listed.
pub trait Guest: Send {
    /// Binds the guest to a run. No code runs yet.
    fn attach(&mut self, run: WorkflowHandle);

    /// Starts to count CPU time for a new claim.
    fn start_claim(&mut self, allowance: CpuAllowance);

    /// Starts a time slice, during which the guest stays on the calling thread.
    fn start_slice(&mut self);

    /// Runs the workflow from its beginning until it first waits. This is called once, in the first slice.
    fn start_workflow(&mut self) -> Result<(), Failure>;

    /// Does a piece of work that the guest has put off, if it has any. This is called before each action.
    fn poll(&mut self) -> GuestStatus;

    /// Carries an action out, and runs the code until it has nothing left to do.
    fn act(&mut self, action: Action);

    /// Returns whether other runs should get the thread now.
    fn is_slice_used_up(&self) -> bool;

    fn end_slice(&mut self);

    /// Returns the CPU time of the slices that have ended under this claim.
    fn cpu(&self) -> Duration;

    /// Returns how much memory it costs to keep the guest.
    fn used_bytes(&mut self) -> usize;

    /// Forgets the run. Returns whether the guest can serve another.
    fn detach(&mut self) -> bool;
}

pub enum GuestStatus {
    /// The guest waits for its next action.
    Ready,
    /// The guest has done some work of its own, and may have more.
    Busy,
    /// The code has reached a limit, and the guest is beyond use.
    Crashed(Box<Failure>),
    /// The guest was stopped from outside, by a driver that deals with the run itself.
    Killed,
}
