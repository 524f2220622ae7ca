//! Parses, compiles and evaluates a project in a child process, so that code which crashes a parser or never ends
//! cannot bring down the parent process.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stepwell_compiler::ConsultedPaths;
use stepwell_model::bundle::{Build, Problem, Sources};
use stepwell_model::{Limits, MIB};
use tokio::io::AsyncWriteExt;

type BuildResult = Result<Vec<Build>, Vec<Problem>>;

const TIME_MAX: Duration = Duration::from_secs(60);
pub const STACK_BYTES: usize = 64 * MIB;

#[derive(Serialize, Deserialize)]
enum Job {
    Build { sources: Sources, limits: Limits },
    AddPackages { folder: PathBuf, sources: Sources },
}

pub async fn build(sources: Sources, limits: Limits) -> BuildResult {
    with_time_limit(run_in_child(Job::Build { sources, limits })).await.map_err(|problem| vec![problem])?
}

/// Adds the packages that the sources import. This reads local files, so `dir` must come from this machine's user and
/// never from a request.
pub async fn add_packages(dir: &Path, own_files: Sources) -> (Result<Sources, Problem>, ConsultedPaths) {
    let job = async { run_in_child(Job::AddPackages { folder: std::path::absolute(dir)?, sources: own_files }).await };
    with_time_limit(job).await.unwrap_or_else(|problem| (Err(problem), ConsultedPaths::default()))
}

async fn with_time_limit<T>(job: impl Future<Output = anyhow::Result<T>>) -> Result<T, Problem> {
    let message = match tokio::time::timeout(TIME_MAX, job).await {
        Ok(Ok(result)) => return Ok(result),
        Ok(Err(error)) => format!("{error:#}"),
        Err(_) => format!("compiling and loading the code took more than {} s", TIME_MAX.as_secs()),
    };
    Err(Problem::new(".", None, message))
}

async fn run_in_child<T: DeserializeOwned>(job: Job) -> anyhow::Result<T> {
    // The link in `/proc` leads to the running program even after its file has been replaced.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = tokio::process::Command::new(program);
    command.arg("build").env_clear().current_dir("/").kill_on_drop(true);
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.context("cannot start the compiler")?;
    child.stdin.take().expect("it is piped").write_all(&serde_json::to_vec(&job)?).await?;
    let output = child.wait_with_output().await?;
    if String::from_utf8_lossy(&output.stderr).contains("overflowed its stack") {
        anyhow::bail!("the code is nested too deeply to compile");
    }
    anyhow::ensure!(output.status.success(), "the compiler stopped on this code ({})", output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Runs in the child process: reads a job from standard input, and writes its result to standard output.
pub fn serve() -> anyhow::Result<()> {
    // The CPU limit ends this process even if the parent is killed and cannot end it.
    for (resource, limit) in [(Resource::Cpu, TIME_MAX.as_secs()), (Resource::Core, 0)] {
        setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) }).ok();
    }
    let job: Job = serde_json::from_str(&std::io::read_to_string(std::io::stdin())?)?;
    let work = move || match job {
        Job::Build { sources, limits } => {
            let describe = |bundles| stepwell_guests::describe(bundles, &Arc::new(limits));
            serde_json::to_vec(&stepwell_compiler::compile(&sources).and_then(describe))
        }
        Job::AddPackages { folder: dir, sources: own_files } => {
            serde_json::to_vec(&stepwell_compiler::add_packages(&dir, &own_files))
        }
    };
    let result = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(work)?.join();
    Ok(std::io::stdout().write_all(&result.ok().context("the compiler panicked")??)?)
}
