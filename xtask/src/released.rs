//! Builds the binary of the last release, which the upgrade test runs beside the current services.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};

use crate::{command, root, run_to_success};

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
    // The binary gets its final name last, so a build that is interrupted leaves none.
    fs::rename(build(&source)?, &binary)?;
    fs::remove_dir_all(&source)?;
    Ok(Some(binary))
}

/// Unpacks the release into `source` and builds it. Returns the path of the binary, which is inside `source`.
fn build(source: &Path) -> Result<PathBuf> {
    fs::create_dir_all(source)?;
    let archive = source.join("source.tar");
    run_to_success(command("git archive --output", &[]).arg(&archive).arg(COMMIT))?;
    run_to_success(command("tar -xf", &[]).arg(&archive).current_dir(source))?;

    // The release was built with the same compiler flag as the simulator, so the two can share their compiled
    // dependencies. Cargo would mistake one workspace's own crates for the other's, so it must remove those.
    let target = root().join("target/simulator");
    let cargo = |line| run_to_success(command(line, &[]).arg("--target-dir").arg(&target).current_dir(source));
    let clean = "cargo clean --quiet --workspace";
    cargo(clean)?;
    let built = cargo("cargo build --locked");
    let binary = source.join("stepwell");
    let copied = built.and_then(|()| Ok(fs::copy(target.join("debug/stepwell"), &binary)?));
    cargo(clean)?;
    copied.map(|_| binary)
}
