//! Builds each SDK's package, and installs it for its driver as a user would.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context as _;

use crate::{command, root, run_to_success};

/// The environment variable that passes a folder to the tests. The folder has one program for each SDK that could be
/// installed, named after the SDK's language.
pub const VARIABLE: &str = "STEPWELL_TEST_SDKS";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Installs the SDKs, and returns the folder with their programs. `profile` is the Cargo profile for the Rust SDK.
pub fn install(target: &Path, profile: &str, python: Option<&Path>, has_npm: bool) -> anyhow::Result<PathBuf> {
    let folder = target.join("sdks");
    fs::remove_dir_all(&folder).ok();
    fs::create_dir_all(&folder)?;
    launcher(&folder, "rust", &[&rust(target, profile)?])?;
    if let Some(python) = python {
        crate::python::pip(python, &["install", "--force-reinstall", "--no-deps", "sdk/python"])?;
        launcher(&folder, "python", &[python, &root().join("sdk/scenarios/driver.py")])?;
    }
    if has_npm {
        launcher(&folder, "typescript", &[Path::new("node"), &typescript(&folder)?])?;
    }
    Ok(folder)
}

fn rust(target: &Path, profile: &str) -> anyhow::Result<PathBuf> {
    run_to_success(&mut command(
        "cargo package --quiet --locked --no-verify --allow-dirty --package stepwell-sdk",
        &[],
    ))?;
    let packages = target.join("package");
    let name = format!("stepwell-sdk-{VERSION}");
    // `-m` sets new modification times, without which Cargo would not notice a change.
    run_to_success(command("tar -xmf", &[format!("{name}.crate")]).current_dir(&packages))?;
    // The default features are off, because TLS would take minutes to build again.
    let mut build =
        command("cargo build --quiet --no-default-features --example driver --profile", &[profile.to_owned()]);
    let built = target.join("sdk-build");
    run_to_success(
        build.env("CARGO_TARGET_DIR", &built).env("CARGO_PROFILE_DEV_DEBUG", "0").current_dir(packages.join(name)),
    )?;
    Ok(built.join(if profile == "dev" { "debug" } else { profile }).join("examples/driver"))
}

fn typescript(folder: &Path) -> anyhow::Result<PathBuf> {
    run_to_success(command("npm pack --silent ./sdk/typescript --pack-destination", &[]).arg(folder))?;
    fs::write(folder.join("package.json"), "{}")?;
    let package = format!("./stepwell-{VERSION}.tgz");
    run_to_success(command("npm install --silent --no-audit --no-fund", &[package]).current_dir(folder))?;
    fs::copy(root().join("sdk/scenarios/driver.mjs"), folder.join("driver.mjs"))?;
    Ok(folder.join("driver.mjs"))
}

fn launcher(folder: &Path, language: &str, words: &[&Path]) -> anyhow::Result<()> {
    let quoted = words.iter().map(|word| Some(format!("'{}' ", word.to_str()?.replace('\'', r"'\''"))));
    let line: String = quoted.collect::<Option<_>>().context("a path is not text")?;
    fs::write(folder.join(language), format!("#!/bin/sh\nexec {line}\"$@\"\n"))?;
    Ok(fs::set_permissions(folder.join(language), fs::Permissions::from_mode(0o755))?)
}
