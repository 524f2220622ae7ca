//! A child process that does not outlive its owner.

use std::io;
use std::os::unix::process::CommandExt as _;
use std::process::{Child, Command};
use std::sync::mpsc;

pub struct Process {
    pub child: Child,
    /// Linux sends the parent-death signal when the spawning thread ends. That thread lives until this sender is
    /// dropped.
    _keep_thread_alive: mpsc::Sender<()>,
}

impl Process {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        stepwell_tools::die_with_this_thread(&mut command);
        // Ctrl-C must reach only the owner, which then cleans up.
        command.process_group(0);
        let (send_child, spawned) = mpsc::channel();
        let (keep_thread_alive, dropped) = mpsc::channel();
        std::thread::spawn(move || {
            let _ = send_child.send(command.spawn());
            let _ = dropped.recv();
        });
        Ok(Self { child: spawned.recv().map_err(io::Error::other)??, _keep_thread_alive: keep_thread_alive })
    }

    pub fn kill(&mut self) {
        // These calls fail only if the process is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
