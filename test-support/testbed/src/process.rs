//! A child process whose output goes to a file. The process is killed when it is dropped.

use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::until;

pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().expect("a log file can be made");
        let output = || Stdio::from(log.as_file().try_clone().expect("a file can be shared"));
        let child = command.stdin(Stdio::null()).stdout(output()).stderr(output()).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")), log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn cpu(&self) -> std::time::Duration {
        crate::usage::cpu(self.id())
    }

    /// Returns what the process has written to standard output and standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }

    /// Waits until the process logs a line that contains `text`, and returns the first such line.
    pub async fn logged(&mut self, text: &str) -> String {
        until(&format!("the process logs {text:?}"), async || {
            let exited = self.child.try_wait().expect("the child is ours");
            let line = self.log().lines().find(|line| line.contains(text)).map(str::to_owned);
            assert!(line.is_some() || exited.is_none(), "the process ended without logging {text:?}");
            line
        })
        .await
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the child is ours");
    }

    /// Kills the process, and returns once it is dead.
    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("the child is ours").is_none()
    }

    pub async fn exit(&mut self) -> ExitStatus {
        until("the process ends", async || self.child.try_wait().expect("the child is ours")).await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!(
                "--- the log of process {} ends:\n{}",
                self.id(),
                lines[lines.len().saturating_sub(12)..].join("\n")
            );
        }
    }
}

/// The result and the output of a command that has ended.
pub struct CommandOutput {
    pub ok: bool,
    pub out: String,
    pub err: String,
}

impl CommandOutput {
    pub async fn of(command: Command, arguments: &[&str]) -> Self {
        let output = tokio::process::Command::from(command).args(arguments).kill_on_drop(true).output();
        let output =
            tokio::time::timeout(crate::TIMEOUT, output).await.unwrap_or_else(|_| panic!("{arguments:?} does not end"));
        let output = output.expect("the command can be started");
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).expect("the output is text"));
        Self { ok: output.status.success(), out, err }
    }

    #[track_caller]
    pub fn succeeded(&self) {
        self.prints("");
    }

    #[track_caller]
    pub fn prints(&self, text: &str) {
        assert!(self.ok && self.out.contains(text), "{}{}", self.out, self.err);
    }

    #[track_caller]
    pub fn fails(&self, text: &str) {
        assert!(!self.ok && self.err.contains(text), "{}{}", self.out, self.err);
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out).expect("the output is JSON")
    }
}
