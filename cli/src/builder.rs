//! Compiling and evaluating a project in a child process, so that code which crashes a parser or never ends takes
//! nothing with it.

use std::io::Write;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use rustix::process::{Resource, Rlimit, setrlimit};
use stepwell_model::bundle::{Build, Problem, Sources};
use stepwell_model::{Limits, MIB};
use tokio::io::AsyncWriteExt;

type Built = Result<Vec<Build>, Vec<Problem>>;

const TIME_MAX: Duration = Duration::from_secs(60);
const STACK_BYTES: usize = 64 * MIB;

pub async fn build(sources: Sources, limits: Limits) -> Built {
    let problem = |message| vec![Problem { file: ".".to_owned(), place: None, message }];
    match tokio::time::timeout(TIME_MAX, ask_child(&sources, &limits)).await {
        Ok(Ok(built)) => built,
        Ok(Err(error)) => Err(problem(format!("{error:#}"))),
        Err(_) => Err(problem(format!("compiling and loading the code took more than {} s", TIME_MAX.as_secs()))),
    }
}

async fn ask_child(sources: &Sources, limits: &Limits) -> anyhow::Result<Built> {
    // The link still leads to this very program after its file has been replaced.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = tokio::process::Command::new(program);
    command.arg("build").env_clear().current_dir("/").kill_on_drop(true);
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.context("cannot start the compiler")?;
    child.stdin.take().expect("it is piped").write_all(&serde_json::to_vec(&(sources, limits))?).await?;
    let output = child.wait_with_output().await?;
    if String::from_utf8_lossy(&output.stderr).contains("overflowed its stack") {
        anyhow::bail!("the code is nested too deeply to compile");
    }
    anyhow::ensure!(output.status.success(), "the compiler stopped on this code ({})", output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// The child's side.
pub fn serve() -> anyhow::Result<()> {
    // In case the parent is killed and cannot end it.
    for (resource, limit) in [(Resource::Cpu, TIME_MAX.as_secs()), (Resource::Core, 0)] {
        setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) }).ok();
    }
    let (sources, limits): (Sources, Limits) = serde_json::from_str(&std::io::read_to_string(std::io::stdin())?)?;
    let work = move || stepwell_sandbox::describe(stepwell_compiler::compile(&sources)?, &Arc::new(limits));
    let built = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(work)?.join();
    let built: Built = built.ok().context("the compiler panicked")?;
    Ok(std::io::stdout().write_all(&serde_json::to_vec(&built)?)?)
}
