//! Everything in a run that happens at a time: sleeps, retries, deadlines and the timers of steps.

use std::collections::BTreeSet;
use std::time::Duration;

use stepwell_ambient::HashMap;
use stepwell_model::{Timestamp, WaitingOn};

use crate::{Call, Handle, IoResult, Owner, RunContext};

/// Of those due at the same time, the first made fires first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    Callback {
        operation: Handle,
        owner: Handle,
    },
    Deadline(Handle),
    /// A sleep is over, or a wait for a signal has expired.
    Wait(Call),
    Retry(Call),
    /// The slot of an attempt under a rate limit has come.
    RateLimit(Call),
}

#[derive(Default)]
pub(crate) struct Timers {
    queue: BTreeSet<(Timestamp, Timer)>,
    /// When each callback is due, and whose it is.
    callbacks: HashMap<Handle, (Timestamp, Handle)>,
    stopped: bool,
}

impl Timers {
    pub fn add(&mut self, due: Timestamp, timer: Timer) {
        self.queue.insert((due, timer));
    }

    pub fn remove(&mut self, due: Timestamp, timer: Timer) {
        self.queue.remove(&(due, timer));
    }

    /// Gives the owner, if there was such a callback.
    pub fn cancel_callback(&mut self, operation: Handle) -> Option<Handle> {
        let (due, owner) = self.callbacks.remove(&operation)?;
        self.remove(due, Timer::Callback { operation, owner });
        Some(owner)
    }

    pub fn pop_due(&mut self, now: Timestamp) -> Option<Timer> {
        self.next().filter(|due| *due <= now && !self.stopped)?;
        let (_, timer) = self.queue.pop_first()?;
        if let Timer::Callback { operation, .. } = timer {
            self.callbacks.remove(&operation);
        }
        Some(timer)
    }

    pub fn next(&self) -> Option<Timestamp> {
        self.queue.first().map(|(due, _)| *due)
    }

    /// None fires any more.
    pub fn stop(&mut self) {
        self.stopped = true;
    }

    pub fn first_wait(&self) -> Option<(WaitingOn, Call)> {
        self.queue.iter().find_map(|(_, timer)| match *timer {
            Timer::Wait(call) | Timer::RateLimit(call) => Some((WaitingOn::Timer, call)),
            Timer::Retry(call) => Some((WaitingOn::Retry, call)),
            Timer::Callback { .. } | Timer::Deadline(_) => None,
        })
    }

    pub fn has_callbacks(&self) -> bool {
        !self.callbacks.is_empty()
    }
}

impl RunContext {
    pub(crate) fn fire_timer(&mut self, timer: Timer, now: Timestamp) {
        match timer {
            Timer::Wait(call) => self.finish(call, Ok(None), now),
            Timer::Retry(call) | Timer::RateLimit(call) => self.retry(call, now),
            Timer::Deadline(handle) => self.time_out(handle, now),
            Timer::Callback { owner, operation } => {
                self.attempts.end_operation(owner, operation);
                self.answer(owner, operation, IoResult::Done);
            }
        }
    }

    pub(crate) fn start_timer(&mut self, owner: Owner, delay: Duration, now: Timestamp) -> Result<Handle, String> {
        let (owner, operation) = self.attempts.start_operation(owner, "a timer", ", or use step.sleep")?;
        self.timers.callbacks.insert(operation, (now + delay, owner));
        self.timers.add(now + delay, Timer::Callback { operation, owner });
        Ok(operation)
    }
}
