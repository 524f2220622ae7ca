//! Development tasks, which are run as `cargo xtask TASK`.

mod cql;
mod dist;
mod python;
mod released;
mod sdks;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, bail, ensure};

const USAGE: &str = "\
cargo xtask test [ARGUMENTS]   run the tests, on SQLite and on CQL; arguments go to the test programs
cargo xtask cql                run a CQL node until it is stopped, and print its URL; needs JDK 17 and Maven
cargo xtask lint               run rustfmt, clippy, eslint, tsc, ruff and mypy; needs npm and Python
cargo xtask dist               build a release archive for this kind of machine
cargo xtask bench [ARGUMENTS]  build for speed and run the benchmarks; --help lists them
cargo xtask drill [ARGUMENTS]  build for speed and run the failure drills; --help lists them
cargo xtask simulate [ARGUMENTS]  build for speed and run the simulator; --help lists its options";
/// The end-to-end tests that depend most on the store. Running every test on both stores would take too long.
const ON_BOTH_STORES: &str = "api:: backups:: identity:: outages:: retention:: state:: values::";
const INSTALL_PACKAGES: &str = "npm ci --no-audit --no-fund";

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Some((task, arguments)) = arguments.split_first() else { bail!("name a chore:\n{USAGE}") };
    match task.as_str() {
        "test" => test(arguments),
        "cql" => cql::serve(),
        "lint" => lint(),
        "dist" => dist::build(),
        "bench" | "drill" => load_test(task, arguments),
        "simulate" => run_to_success(&mut in_simulator("cargo run --release --locked --", arguments)),
        _ => bail!("there is no chore {task:?}:\n{USAGE}"),
    }
}

fn test(arguments: &[String]) -> anyhow::Result<()> {
    run("cargo test --locked --no-run", &[])?;
    let released = released::binary_if_possible()?;
    let has_packages = install_packages_if_possible()?;
    let python = python::python_if_possible()?;
    let sdks = sdks::install(&target()?, "dev", python.as_deref(), has_packages)?;
    let server = cql::TestServer::find_or_start()?;
    let test = |line| {
        let mut command = command(line, arguments);
        command.envs(server.as_ref().map(|server| (stepwell_cql_node::SERVER_VARIABLE, &server.url)));
        command.envs(python.as_ref().map(|python| (python::VARIABLE, python)));
        command.envs(released.as_ref().map(|released| (released::VARIABLE, released)));
        command.env(sdks::VARIABLE, &sdks);
        command
    };
    run_to_success(&mut test("cargo test --locked --no-fail-fast --"))?;
    if server.is_some() {
        let mut on_cql = test("cargo test --locked --test e2e --");
        if arguments.is_empty() {
            on_cql.args(ON_BOTH_STORES.split(' '));
        }
        run_to_success(on_cql.env("STEPWELL_TEST_STORE", "cql"))?;
    } else {
        eprintln!("SKIPPED: all tests of the CQL store, and the end-to-end tests on it");
    }
    drop(server);
    run_to_success(&mut in_simulator("cargo test --locked --", arguments))?;
    if released.is_none() {
        eprintln!("SKIPPED: the upgrade from the last release, whose commit is not in this copy's Git history");
    }
    if python.is_none() {
        eprintln!("SKIPPED: the tests of the Python SDK, and against others' Python libraries");
    }
    if !has_packages {
        eprintln!(
            "SKIPPED: the tests of the TypeScript SDK, and of real npm packages unless node_modules was there already"
        );
    }
    Ok(())
}

/// Installs the npm packages that the sandbox's tests run. Returns `false` if npm is missing.
fn install_packages_if_possible() -> anyhow::Result<bool> {
    if command("npm --version", &[]).output().is_err() {
        ensure!(std::env::var_os("CI").is_none(), "CI must test real npm packages, but npm is missing");
        eprintln!("SKIPPING the installation of npm packages: npm is missing");
        return Ok(false);
    }
    run(INSTALL_PACKAGES, &[]).map(|()| true)
}

fn load_test(program: &str, arguments: &[String]) -> anyhow::Result<()> {
    run("cargo build --release --locked --bin stepwell --bin", &[program.to_owned()])?;
    let mut command = Command::new(target()?.join("release").join(program));
    if arguments.iter().any(|argument| argument == "tasks3") {
        let python = python::python_if_possible()?;
        let has_npm = install_packages_if_possible()?;
        command.env(sdks::VARIABLE, sdks::install(&target()?, "release", python.as_deref(), has_npm)?);
    }
    run_to_success(command.args(arguments).current_dir(root()))
}

fn target() -> anyhow::Result<PathBuf> {
    Ok(std::env::current_exe()?.ancestors().nth(2).context("xtask is not in a target folder")?.to_owned())
}

fn lint() -> anyhow::Result<()> {
    run("cargo fmt --all --check", &[])?;
    // The simulator's compiler flag changes nothing in the other crates, so one pass with that flag checks them all.
    run_to_success(&mut in_simulator("cargo clippy --workspace --all-targets --locked -- --deny warnings", &[]))?;
    run(INSTALL_PACKAGES, &[])?;
    run("npm run lint", &[])?;
    python::lint()
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn run(line: &str, extra_arguments: &[String]) -> anyhow::Result<()> {
    run_to_success(&mut command(line, extra_arguments))
}

fn command(line: &str, extra_arguments: &[String]) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).args(extra_arguments).current_dir(root());
    // `cargo run` sets these variables. Build scripts that watch them would rerun whenever Cargo is called alternately
    // by this program and by hand.
    for (name, _) in
        std::env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        command.env_remove(name);
    }
    command
}

/// Cargo finds the simulator's compiler flag only when it runs in the simulator's folder.
fn in_simulator(line: &str, extra_arguments: &[String]) -> Command {
    let mut command = command(line, extra_arguments);
    command.current_dir(root().join("simulator"));
    command
}

fn run_to_success(command: &mut Command) -> anyhow::Result<()> {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let status = command.status().with_context(|| format!("cannot run `{line}`"))?;
    ensure!(status.success(), "`{line}` failed");
    Ok(())
}
