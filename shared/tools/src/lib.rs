//! Support for the external programs that Stepwell installs and runs: where they are stored, and how they are stopped
//! when their parent ends.

use std::env;
use std::path::PathBuf;
use std::process::Command;

/// Returns Stepwell's folder in the user's cache directory.
pub fn user_cache() -> Option<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(cache.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("stepwell"))
}

/// Arranges for the child process to be killed when the thread that spawns it ends.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "only the child can ask for this")]
pub fn die_with_this_thread(command: &mut Command) {
    use std::os::unix::process::CommandExt as _;

    use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

    let parent = getpid();
    let request = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // The kernel sends no signal if the parent died before the request.
        if getppid() == Some(parent) { Ok(()) } else { Err(rustix::io::Errno::SRCH.into()) }
    };
    // SAFETY: between fork and exec the closure only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(request) };
}

/// Does nothing, because only Linux has a parent-death signal.
#[cfg(not(target_os = "linux"))]
pub fn die_with_this_thread(_: &mut Command) {}
