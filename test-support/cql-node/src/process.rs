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
        stepwell_tools::die_with_this_thread(&mut command);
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
