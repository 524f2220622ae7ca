//! Builds the binary of the last release, which the upgrade test runs beside the current services.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};

use crate::{command, run_to_success};

/// The environment variable that passes the binary's path to the tests.
pub const VARIABLE: &str = "STEPWELL_TEST_RELEASED";
const COMMIT: &str = "d4a4674";

/// Builds the binary from the repository's history, once on each machine. Returns `None` in a copy without that
/// history.
pub fn binary_if_possible() -> Result<Option<PathBuf>> {
    let cache = stepwell_tools::user_cache().context("there is no cache folder")?;
    let binary = cache.join(format!("stepwell-{COMMIT}"));
    if binary.exists() {
        return Ok(Some(binary));
    }
    let lookup = command("git cat-file -e", &[format!("{COMMIT}^{{commit}}")]).output();
    if !lookup.is_ok_and(|output| output.status.success()) {
        return Ok(None);
    }
    let source = cache.join(format!("source-{COMMIT}"));
    build(&source)?;
    fs::rename(source.join("target/debug/stepwell"), &binary)?;
    fs::remove_dir_all(&source)?;
    Ok(Some(binary))
}

fn build(source: &Path) -> Result<()> {
    fs::create_dir_all(source)?;
    let archive = source.join("source.tar");
    run_to_success(command("git archive --output", &[]).arg(&archive).arg(COMMIT))?;
    run_to_success(command("tar -xf", &[]).arg(&archive).current_dir(source))?;
    run_to_success(
        command("cargo build --locked --target-dir target", &[]).env("CARGO_INCREMENTAL", "0").current_dir(source),
    )
}
