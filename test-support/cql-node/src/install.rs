//! Finds Java, and fetches Cassandra's jars.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, ensure};

const VERSION: &str = "5.0.9";

/// Checks whether a node can be started on this machine. An error says why not.
pub fn available() -> Result<(), String> {
    let check = || {
        jdk()?;
        ensure!(cache()?.exists() || on_path("mvn").next().is_some(), "Maven is needed to fetch Cassandra; install it");
        Ok(())
    };
    check().map_err(|error| error.to_string())
}

/// Returns the home folder of a JDK that can run Cassandra.
pub fn jdk() -> Result<PathBuf> {
    let from_java_home = env::var_os("JAVA_HOME").map(PathBuf::from);
    let from_path = on_path("java").filter_map(|java| Some(java.canonicalize().ok()?.parent()?.parent()?.to_owned()));
    let installed = fs::read_dir("/usr/lib/jvm").into_iter().flatten().flatten().map(|entry| entry.path());
    let is_suitable = |home: &PathBuf| {
        let release = fs::read_to_string(home.join("release")).unwrap_or_default();
        home.join("bin/java").exists()
            && ["17", "11"].iter().any(|major| release.contains(&format!("JAVA_VERSION=\"{major}")))
    };
    let home = from_java_home.into_iter().chain(from_path).chain(installed).find(is_suitable);
    home.context("Cassandra needs JDK 17 or 11; install one, or point JAVA_HOME at it")
}

/// Returns the folder with Cassandra's jars, and fetches the jars with Maven if they are missing.
pub fn jars(jdk: &Path) -> Result<PathBuf> {
    let jars = cache()?;
    let parent = jars.parent().expect("the cache is in a folder");
    fs::create_dir_all(parent).with_context(|| format!("cannot create {}", parent.display()))?;
    let lock = File::create(jars.with_added_extension("lock"))?;
    lock.lock()?;
    if !jars.exists() {
        let work = tempfile::tempdir_in(parent)?;
        fs::write(work.path().join("pom.xml"), include_str!("../conf/pom.xml"))?;
        run(Command::new("mvn")
            .args(["--batch-mode", "--quiet", "dependency:copy-dependencies", "-DincludeScope=runtime"])
            .args(["-DoutputDirectory=jars", &format!("-Dcassandra.version={VERSION}")])
            .env("JAVA_HOME", jdk)
            .current_dir(&work))?;
        fs::rename(work.path().join("jars"), &jars)?;
    }
    Ok(jars)
}

pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    let printed = [output.stdout, output.stderr].concat();
    ensure!(output.status.success(), "{program} failed ({}):\n{}", output.status, String::from_utf8_lossy(&printed));
    Ok(())
}

fn cache() -> Result<PathBuf> {
    let cache = stepwell_tools::user_cache()
        .context("there is no cache folder to install Cassandra in; set HOME or XDG_CACHE_HOME")?;
    Ok(cache.join(format!("cassandra-{VERSION}")))
}

fn on_path(program: &str) -> impl Iterator<Item = PathBuf> {
    let folders: Vec<PathBuf> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    folders.into_iter().map(move |folder| folder.join(program)).filter(|path| path.is_file())
}
