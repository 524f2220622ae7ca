//! Chores, run as `cargo xtask CHORE`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, bail, ensure};

const USAGE: &str = "\
cargo xtask test [ARGUMENTS]   run the tests; arguments go to the test programs
cargo xtask lint               run rustfmt, clippy, eslint and tsc; needs npm
cargo xtask bench [ARGUMENTS]  build for speed and run the benchmarks; --help lists them";

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Some((chore, arguments)) = arguments.split_first() else { bail!("name a chore:\n{USAGE}") };
    match chore.as_str() {
        "test" => run("cargo test --workspace --locked --no-fail-fast --", arguments),
        "lint" => lint(),
        "bench" => {
            run("cargo build --release --locked --workspace", &[])?;
            run("cargo run --release --locked --quiet --package stepwell-load-tests --", arguments)
        }
        _ => bail!("there is no chore {chore:?}:\n{USAGE}"),
    }
}

fn lint() -> anyhow::Result<()> {
    run("cargo fmt --all --check", &[])?;
    run("cargo clippy --workspace --all-targets --locked -- --deny warnings", &[])?;
    run("npm ci --no-audit --no-fund", &[])?;
    run("npm run lint", &[])
}

fn run(line: &str, more: &[String]) -> anyhow::Result<()> {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).args(more).current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    // `cargo run` sets these, and build scripts that watch them would run again at each change of caller.
    for (name, _) in
        std::env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        command.env_remove(name);
    }
    let status = command.status().with_context(|| format!("cannot run `{line}`"))?;
    ensure!(status.success(), "`{line}` failed");
    Ok(())
}
