//! Sets up a Python environment with the linters, and with the third-party libraries that the product is tested
//! against.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context as _;

use crate::{root, run_to_success};

pub const VARIABLE: &str = "STEPWELL_TEST_PYTHON";
/// The list includes `tzdata`, because not every system has its own time zone database.
const PACKAGES: [&str; 9] = [
    "httpx==0.29.0",
    "mcp==2.4.1",
    "mypy==2.5.0",
    "ruff==0.17.8",
    "schemathesis==4.32.5",
    "cloudevents==2.2.0",
    "standardwebhooks==1.4.2",
    "cronsim==2.9",
    "tzdata==2025.2",
];

/// Returns the environment's Python, or `None` if it cannot be installed. In CI, that failure is an error.
pub fn python_if_possible() -> anyhow::Result<Option<PathBuf>> {
    match install() {
        Ok(python) => Ok(Some(python)),
        Err(error) if std::env::var_os("CI").is_some() => Err(error.context("CI must run the tests that need Python")),
        Err(error) => {
            eprintln!("SKIPPING the installation of Python packages, which needs Python 3.11 with venv: {error:#}");
            Ok(None)
        }
    }
}

fn install() -> anyhow::Result<PathBuf> {
    let folder = stepwell_tools::user_cache().context("there is no cache folder")?.join("python");
    let python = folder.join("bin/python");
    // Running pip detects an environment whose creation was interrupted, or whose Python is gone.
    if !Command::new(&python).args(["-m", "pip", "--version"]).output().is_ok_and(|output| output.status.success()) {
        run_to_success(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&folder))?;
    }
    pip(&python, &[&["install"][..], &PACKAGES].concat()).map(|()| python)
}

pub fn pip(python: &Path, arguments: &[&str]) -> anyhow::Result<()> {
    module(python, &[&["pip", "--quiet", "--disable-pip-version-check"], arguments].concat())
}

pub fn lint() -> anyhow::Result<()> {
    let python = install()?;
    module(&python, &["ruff", "check", "--quiet"])?;
    module(&python, &["ruff", "format", "--check", "--quiet"])?;
    module(&python, &["mypy", "--strict", "sdk/python/stepwell", "examples/tasks"])
}

fn module(python: &Path, arguments: &[&str]) -> anyhow::Result<()> {
    run_to_success(Command::new(python).arg("-m").args(arguments).current_dir(root()))
}
