//! Reading a thread's CPU time from another thread.
#![expect(unsafe_code, reason = "rustix has no call for another thread's clock")]

use std::time::Duration;

/// Where the system has no such clock, it shows the time of day.
#[derive(Clone, Copy)]
pub struct ThreadClock(libc::clockid_t);

impl ThreadClock {
    pub fn of_this_thread() -> Self {
        #[cfg_attr(not(target_os = "linux"), expect(unused_mut))]
        let mut clock = libc::CLOCK_MONOTONIC;
        #[cfg(target_os = "linux")]
        // SAFETY: the thread is alive, since it is this one, and `clock` is a place for the answer.
        unsafe {
            libc::pthread_getcpuclockid(libc::pthread_self(), &raw mut clock);
        }
        Self(clock)
    }

    /// Zero once the thread has ended.
    pub fn read(self) -> Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is a place for the answer. A clock that is gone gives an error, and leaves it as it is.
        unsafe { libc::clock_gettime(self.0, &raw mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }
}
