//! A Python with `cronsim`, against which cron times are tested.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Context as _;

use crate::finish;

pub const VARIABLE: &str = "STEPWELL_TEST_CRONSIM";
/// Not every system has time zones of its own.
const PACKAGES: [&str; 2] = ["cronsim==2.9", "tzdata==2025.2"];

/// Nothing if it cannot be had, which in CI is an error.
pub fn python_if_possible() -> anyhow::Result<Option<PathBuf>> {
    match install() {
        Ok(python) => Ok(Some(python)),
        Err(error) if std::env::var_os("CI").is_some() => Err(error.context("CI must compare cron times with cronsim")),
        Err(error) => {
            eprintln!("SKIPPING the installation of cronsim, which needs Python 3.10 with venv: {error:#}");
            Ok(None)
        }
    }
}

fn install() -> anyhow::Result<PathBuf> {
    let folder = stepwell_cql_node::user_cache().context("there is no cache folder")?.join("cronsim");
    let python = folder.join("bin/python");
    // Tells a whole environment from one that was cut short, or whose Python is gone.
    if !Command::new(&python).args(["-m", "pip", "--version"]).output().is_ok_and(|output| output.status.success()) {
        finish(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&folder))?;
    }
    finish(
        Command::new(&python).args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]).args(PACKAGES),
    )?;
    Ok(python)
}
