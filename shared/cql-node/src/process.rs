//! A child process that does not outlive its owner.

use std::io;
use std::os::unix::process::CommandExt as _;
use std::process::{Child, Command};
use std::sync::mpsc;

pub struct Process {
    pub child: Child,
    /// Linux sends the parent-death signal when the spawning thread ends. That thread lives as long as this does.
    _keeps_thread: mpsc::Sender<()>,
}

impl Process {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        die_with_spawning_thread(&mut command);
        // Ctrl-C is for the owner, which then cleans up.
        command.process_group(0);
        let (give, spawned) = mpsc::channel();
        let (keeps_thread, dropped) = mpsc::channel();
        std::thread::spawn(move || {
            let _ = give.send(command.spawn());
            let _ = dropped.recv();
        });
        Ok(Self { child: spawned.recv().map_err(io::Error::other)??, _keeps_thread: keeps_thread })
    }

    pub fn kill(&mut self) {
        // These fail only for a process that is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn die_with_spawning_thread(command: &mut Command) {
    use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

    let owner = getpid();
    let request = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // The owner may have died just before.
        if getppid() == Some(owner) { Ok(()) } else { Err(rustix::io::Errno::SRCH.into()) }
    };
    // SAFETY: the closure runs between fork and exec, and makes two system calls without allocating or locking.
    unsafe { command.pre_exec(request) };
}
