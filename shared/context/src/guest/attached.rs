//! Running a guest, one time slice after another. Every driver does that through this file, whatever the guest is.

use std::time::Duration;

use stepwell_model::{BlobRef, Timestamp};

use crate::{Action, DriverHandle, Guest, GuestStatus};

/// A guest with the run that it serves.
pub struct AttachedGuest<G: Guest + ?Sized = dyn Guest> {
    guest: Box<G>,
    run: DriverHandle,
    has_started: bool,
}

/// Why a time slice has ended.
#[derive(Debug, PartialEq)]
pub enum SliceEnd {
    /// There is more to do at once, but other runs or the driver come first.
    Paused,
    Idle(Idle),
}

/// Why there is nothing for the guest to do.
#[derive(Debug, PartialEq)]
pub enum Idle {
    /// Steps are running. The next slice is due when a result or a message comes, or else at this time.
    Until(Timestamp),
    /// A recorded value must be fetched and passed to [`crate::DriverApi::provide`].
    Needs(BlobRef),
    /// The last event of this claim is in the output.
    Released,
}

impl<G: Guest + ?Sized> AttachedGuest<G> {
    /// The workflow's code starts in the first slice.
    pub fn new(mut guest: Box<G>, run: DriverHandle) -> Self {
        guest.attach(run.for_workflow());
        let allowance = run.context().cpu_allowance();
        guest.start_claim(allowance);
        Self { guest, run, has_started: false }
    }

    /// Blocks while code runs. A limit that is reached fails the run in its context.
    pub fn run_slice(&mut self) -> SliceEnd {
        self.run_slice_intercepted(Some)
    }

    /// `intercept` sees each action before the guest does. It returns `None` if it has carried the action out itself.
    pub fn run_slice_intercepted(&mut self, mut intercept: impl FnMut(Action) -> Option<Action>) -> SliceEnd {
        self.guest.start_slice();
        if !self.has_started {
            self.has_started = true;
            if let Err(failure) = self.guest.start_workflow() {
                self.run.context().crash(failure, Timestamp::now());
            }
        }
        let end = loop {
            if let Err(idle) = self.advance(&mut intercept) {
                break SliceEnd::Idle(idle);
            }
            if self.guest.is_slice_used_up() || self.run.context().outbox.is_full() {
                break SliceEnd::Paused;
            }
        };
        self.guest.end_slice();
        if end == SliceEnd::Idle(Idle::Released) {
            let cpu = self.guest.cpu();
            self.run.context().record_cpu(cpu);
        }
        end
    }

    /// Has the guest do one thing.
    fn advance(&mut self, intercept: &mut impl FnMut(Action) -> Option<Action>) -> Result<(), Idle> {
        match self.guest.poll() {
            GuestStatus::Ready => {
                let action = self.run.context().next_action(Timestamp::now())?;
                if let Some(action) = intercept(action) {
                    self.guest.act(action);
                }
                Ok(())
            }
            GuestStatus::Busy => Ok(()),
            GuestStatus::Crashed(failure) => {
                self.run.context().crash(*failure, Timestamp::now());
                Err(Idle::Released)
            }
            GuestStatus::Killed => Err(Idle::Released),
        }
    }

    /// Continues a resumable run under the very next claim. The driver must then pass what has happened since to
    /// [`crate::DriverApi::receive`].
    pub fn resume(&mut self) {
        let allowance = {
            let mut context = self.run.context();
            context.resume();
            context.cpu_allowance()
        };
        self.guest.start_claim(allowance);
    }

    /// Returns the CPU time that the code has used under this claim.
    pub fn cpu(&self) -> Duration {
        self.guest.cpu()
    }

    pub fn used_bytes(&mut self) -> usize {
        self.guest.used_bytes()
    }

    /// Returns the guest if it can serve another run.
    pub fn detach(mut self) -> Option<Box<G>> {
        if self.guest.detach() { Some(self.guest) } else { None }
    }
}
