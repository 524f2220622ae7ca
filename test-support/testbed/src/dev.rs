//! Runs `stepwell dev` in a temporary folder.

use std::path::{Path, PathBuf};
use std::process::Command;

use async_nats::jetstream;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Api, CommandOutput, Process, command};

#[derive(Clone, Default)]
pub struct DevOptions {
    pub binary: PathBuf,
    /// The project's files and their text.
    pub files: Vec<(String, String)>,
    pub arguments: Vec<String>,
    /// The store to use instead of SQLite. The store is migrated first.
    pub store_url: Option<String>,
    /// The folder in which the project's folder is created.
    pub parent: Option<PathBuf>,
}

pub struct Dev {
    pub api: Api,
    pub process: Process,
    /// The contents of `dev.json`.
    pub file: Value,
    options: DevOptions,
    pub folder: TempDir,
}

impl Dev {
    /// Starts `stepwell dev`, and returns once the project is deployed.
    pub async fn start(options: DevOptions) -> Self {
        let folder = crate::folder(options.parent.as_deref());
        for (name, text) in &options.files {
            write(folder.path(), name, text);
        }
        let (process, file, api) = launch(&options, folder.path()).await;
        Self { api, process, file, options, folder }
    }

    /// Restarts `stepwell dev` on the same data, after it was killed or stopped.
    pub async fn restart(&mut self) {
        let (process, file, api) = launch(&self.options, self.folder.path()).await;
        self.process = process;
        self.file = file;
        self.api = api;
    }

    fn nats_process(&self) -> Pid {
        let pid = std::fs::read_to_string(self.folder.path().join(".stepwell/nats/nats-server.pid"));
        pid.ok().and_then(|pid| Pid::from_raw(pid.trim().parse().ok()?)).expect("the server's id is on file")
    }

    /// Sends SIGKILL to the NATS server.
    pub fn kill_nats(&self) {
        kill_process(self.nats_process(), Signal::KILL).expect("the server is running");
    }

    /// Returns the resident memory of the process and its NATS server together.
    pub fn resident_bytes(&self) -> u64 {
        self.processes().map(crate::usage::resident_bytes).iter().sum()
    }

    /// Returns the proportional set size of the process and its NATS server together.
    pub fn proportional_bytes(&self) -> u64 {
        self.processes().map(crate::usage::proportional_bytes).iter().sum()
    }

    /// Returns the CPU time of the process and its NATS server together.
    pub fn cpu(&self) -> std::time::Duration {
        self.processes().map(crate::usage::cpu).iter().sum()
    }

    fn processes(&self) -> [u32; 2] {
        [self.process.id(), self.nats_process().as_raw_pid() as u32]
    }

    /// Changes a file of the project.
    pub fn write(&self, name: &str, text: &str) {
        write(self.folder.path(), name, text);
    }

    /// Returns a command that runs `stepwell` in the project's folder.
    pub fn command(&self) -> Command {
        command(&self.options.binary, self.folder.path())
    }

    /// Starts a separate executor, and returns once it accepts work.
    pub async fn executor(&self, arguments: &[&str]) -> Process {
        let mut command = self.command();
        command.args(["serve", "executor"]).args(arguments).env("STEPWELL_NATS_URL", self.field("executorNatsUrl"));
        let mut executor = Process::spawn(&mut command);
        executor.logged("is ready").await;
        executor
    }

    pub fn field(&self, name: &str) -> &str {
        self.file[name].as_str().expect("dev.json has the field")
    }

    /// Returns the NATS URL of `user`, so that a test can act as one of the services.
    pub fn nats_url(&self, user: &str) -> String {
        let access = std::fs::read(self.folder.path().join(".stepwell/nats/access.json")).expect("the file is there");
        let access: Value = serde_json::from_slice(&access).expect("the file is JSON");
        format!("nats://{user}:{}@127.0.0.1:{}", access["passwords"][user].as_str().unwrap_or_default(), access["port"])
    }

    /// Returns a plain NATS client with the credentials for publishers.
    pub async fn publisher(&self) -> jetstream::Context {
        crate::publisher(self.field("natsUrl"), None).await
    }
}

fn write(folder: &Path, name: &str, text: &str) {
    let path = folder.join(name);
    std::fs::create_dir_all(path.parent().expect("it is in the folder")).expect("a folder can be made");
    // The file is replaced atomically, because the folder is watched.
    std::fs::write(folder.join(".new"), text)
        .and_then(|()| std::fs::rename(folder.join(".new"), path))
        .expect("a file can be written");
}

async fn launch(options: &DevOptions, folder: &Path) -> (Process, Value, Api) {
    crate::nats_server().await;
    let mut command = command(&options.binary, folder);
    if let Some(url) = &options.store_url {
        CommandOutput::of(crate::command(&options.binary, folder), &["migrate", "--store-url", url]).await.succeeded();
        command.env("STEPWELL_STORE_URL", url);
    }
    command.arg("dev").args(&options.arguments);
    if !options.arguments.iter().any(|argument| argument == "--listen") {
        command.args(["--listen", "127.0.0.1:0"]);
    }
    let mut process = Process::spawn(&mut command);
    process.logged("Stepwell is ready").await;
    let file = std::fs::read(folder.join(".stepwell/dev.json")).expect("dev.json is written before that line");
    let file: Value = serde_json::from_slice(&file).expect("dev.json is JSON");
    let api = Api::new(file["url"].as_str().unwrap_or_default(), file["apiKey"].as_str().unwrap_or_default());
    (process, file, api)
}
