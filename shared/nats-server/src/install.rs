//! Installs nats-server with Go, or from the official release archive.

use std::env::consts::{ARCH, OS};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;
use sha2::{Digest, Sha256};
use tokio::process::Command;

pub const BINARY: &str = "nats-server";
pub const VERSION: &str = "2.15.3";
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Installer<'a> {
    pub go: &'a str,
    /// The URL below which each release has a folder.
    pub releases: &'a str,
}

impl Installer<'_> {
    pub const OFFICIAL: Installer<'static> =
        Installer { go: "go", releases: "https://github.com/nats-io/nats-server/releases/download" };

    /// Returns the path of the binary in `dir`, and installs the binary if it is missing. Among concurrent callers,
    /// only the first installs it.
    pub async fn ensure_installed(&self, dir: &Path) -> Result<PathBuf> {
        let binary = dir.join(BINARY);
        if binary.is_file() {
            return Ok(binary);
        }
        fs::create_dir_all(dir)?;
        let lock = File::create(dir.join("install.lock"))?;
        let _lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
        if binary.is_file() {
            return Ok(binary);
        }

        tracing::info!("installing nats-server {VERSION} in {}; this happens once", dir.display());
        let staging = tempfile::tempdir_in(dir)?;
        let staged = staging.path().join(BINARY);
        if !self.build(staging.path()).await {
            self.download(&staged).await?;
        }
        File::open(&staged)?.sync_all()?;
        fs::rename(&staged, &binary)?;
        Ok(binary)
    }

    /// Builds the binary into `dir` with `go install`, and returns whether that succeeded.
    async fn build(&self, dir: &Path) -> bool {
        let mut go = Command::new(self.go);
        go.args(["install", &format!("github.com/nats-io/nats-server/v2@v{VERSION}")]).env("GOBIN", dir);
        let cause = match go.current_dir(dir).kill_on_drop(true).output().await {
            Ok(output) if output.status.success() => return true,
            Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_string(),
            Err(error) if error.kind() == ErrorKind::NotFound => return false,
            Err(error) => error.to_string(),
        };
        tracing::info!("`go install` failed, so nats-server is downloaded instead: {cause}");
        false
    }

    async fn download(&self, target: &Path) -> Result<()> {
        let name = archive_name()?;
        let client = reqwest::Client::builder().connect_timeout(TIMEOUT).read_timeout(TIMEOUT).build()?;

        let sums = self.get(&client, "SHA256SUMS").await?;
        let sums = String::from_utf8_lossy(&sums);
        let mut listed = sums.lines().filter_map(|line| line.split_once(' '));
        let (expected, _) = listed
            .find(|(_, file)| file.trim_matches([' ', '*']) == name)
            .with_context(|| format!("the release's SHA256SUMS does not list {name}"))?;
        let archive = self.get(&client, &name).await?;
        let actual = hex::encode(Sha256::digest(&archive));
        ensure!(actual == expected, "{name} has the checksum {actual}, but the release lists {expected}");
        unpack(&archive, target).with_context(|| format!("cannot unpack {name}"))
    }

    async fn get(&self, client: &reqwest::Client, file: &str) -> Result<Vec<u8>> {
        let url = format!("{}/v{VERSION}/{file}", self.releases);
        let body = async { client.get(&url).send().await?.error_for_status()?.bytes().await };
        Ok(body.await.with_context(|| format!("cannot download {url}"))?.into())
    }
}

pub fn archive_name() -> Result<String> {
    let platform = match (OS, ARCH) {
        ("linux", "x86_64") => "linux-amd64",
        ("linux", "aarch64") => "linux-arm64",
        ("macos", "x86_64") => "darwin-amd64",
        ("macos", "aarch64") => "darwin-arm64",
        _ => bail!("no release archive is known for {OS} on {ARCH}"),
    };
    Ok(format!("{BINARY}-v{VERSION}-{platform}.tar.gz"))
}

fn unpack(archive: &[u8], target: &Path) -> Result<()> {
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with(BINARY) {
            io::copy(&mut entry, &mut File::create(target)?)?;
            return Ok(fs::set_permissions(target, Permissions::from_mode(0o755))?);
        }
    }
    bail!("it holds no {BINARY}")
}
