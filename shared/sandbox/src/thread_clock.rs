//! Reads a thread's CPU time from another thread.
#![expect(unsafe_code, reason = "rustix has no call for another thread's clock")]

use std::time::Duration;

/// The CPU clock of a thread. Where the system has no such clock, it falls back to the monotonic clock.
#[derive(Clone, Copy)]
pub struct ThreadClock(libc::clockid_t);

impl ThreadClock {
    pub fn of_current_thread() -> Self {
        #[cfg_attr(not(target_os = "linux"), expect(unused_mut))]
        let mut clock = libc::CLOCK_MONOTONIC;
        #[cfg(target_os = "linux")]
        // SAFETY: the thread is alive, since it is the current thread, and `clock` is valid for the result to be
        // written.
        unsafe {
            libc::pthread_getcpuclockid(libc::pthread_self(), &raw mut clock);
        }
        Self(clock)
    }

    /// Returns the thread's CPU time, or zero once the thread has ended.
    pub fn read(self) -> Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is valid for writes. For a clock that no longer exists, the call fails and leaves `time`
        // unchanged.
        unsafe { libc::clock_gettime(self.0, &raw mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }
}
