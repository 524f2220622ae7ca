use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::routing::get;
use flate2::write::GzEncoder;
use futures_util::future::try_join_all;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::install::{Installer, VERSION, archive_name};
use crate::locate::search;

const NO_GO: &str = "/nonexistent/go";

fn archive(file: &str) -> Vec<u8> {
    let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for (name, content) in [("LICENSE", "terms"), (file, "released")] {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        builder.append_data(&mut header, format!("release/{name}"), content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap().finish().unwrap()
}

fn sums(archive: &[u8]) -> String {
    format!("00  other.zip\n{}  {}\n", hex::encode(Sha256::digest(archive)), archive_name().unwrap())
}

/// Serves a release on the loopback interface. Returns its URL and a counter of the archive's downloads.
async fn serve(sums: String, archive: Option<Vec<u8>>) -> (String, Arc<AtomicUsize>) {
    let downloads = Arc::new(AtomicUsize::new(0));
    let mut routes = Router::new().route(&format!("/v{VERSION}/SHA256SUMS"), get(sums));
    if let Some(archive) = archive {
        let downloads = downloads.clone();
        let download = move || {
            downloads.fetch_add(1, Ordering::SeqCst);
            std::future::ready(archive)
        };
        routes = routes.route(&format!("/v{VERSION}/{}", archive_name().unwrap()), get(download));
    }
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    (url, downloads)
}

/// Writes an executable script. A child process does the writing, because a file that is open in this process while
/// another test forks could not be run ("text file busy").
fn write_script(path: &Path, body: &str) {
    let write = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#;
    assert!(Command::new("sh").args(["-c", write]).arg(path).arg(body).status().unwrap().success());
}

#[tokio::test]
async fn many_callers_download_once_when_go_is_missing_or_fails() {
    for go in [NO_GO, "false"] {
        let good = archive("nats-server");
        let (releases, downloads) = serve(sums(&good), Some(good)).await;
        let dir = TempDir::new().unwrap();
        let installer = Installer { go, releases: &releases };
        for binary in try_join_all((0..4).map(|_| installer.ensure_installed(dir.path()))).await.unwrap() {
            assert_eq!(fs::read_to_string(&binary).unwrap(), "released");
            assert_eq!(fs::metadata(&binary).unwrap().permissions().mode() & 0o777, 0o755);
        }
        assert_eq!(downloads.load(Ordering::SeqCst), 1);
    }
}

#[tokio::test]
async fn go_install_is_preferred_to_a_download() {
    let (releases, _) = serve(String::new(), None).await;
    let dir = TempDir::new().unwrap();
    let go = dir.path().join("go");
    write_script(&go, r#"echo "$@" > "$GOBIN/nats-server""#);
    let binary =
        Installer { go: go.to_str().unwrap(), releases: &releases }.ensure_installed(dir.path()).await.unwrap();
    assert_eq!(fs::read_to_string(binary).unwrap(), "install github.com/nats-io/nats-server/v2@v2.15.3\n");
}

#[tokio::test]
async fn a_bad_release_installs_nothing() {
    let (good, other) = (archive("nats-server"), archive("other"));
    let cases = [
        (sums(&other), Some(good.clone()), "has the checksum"),
        (sums(&good), None, "404 Not Found"),
        (String::new(), Some(good), "does not list"),
        (sums(&other), Some(other), "holds no nats-server"),
    ];
    for (sums, archive, expected) in cases {
        let (releases, _) = serve(sums, archive).await;
        let dir = TempDir::new().unwrap();
        let error = Installer { go: NO_GO, releases: &releases }.ensure_installed(dir.path()).await.unwrap_err();
        assert!(format!("{error:#}").contains(expected), "{error:#}");
        let left = Vec::from_iter(fs::read_dir(dir.path()).unwrap().map(|entry| entry.unwrap().file_name()));
        assert_eq!(left, ["install.lock"]);
    }
}

#[tokio::test]
async fn the_first_recent_server_on_the_path_is_taken() {
    let root = TempDir::new().unwrap();
    let path = |versions: &[&str]| std::env::join_paths(versions.iter().map(|name| root.path().join(name))).unwrap();
    for version in ["2.9.10", "2.14.5", "unknown", "2.15.0", "3.0.0-beta"] {
        fs::create_dir(root.path().join(version)).unwrap();
        write_script(&root.path().join(version).join("nats-server"), &format!("echo nats-server: v{version}"));
    }
    let cases: [(&[&str], _); 3] = [
        (&["absent", "2.9.10", "2.14.5", "unknown"], None),
        (&["2.9.10", "2.15.0", "3.0.0-beta"], Some("2.15.0")),
        (&["3.0.0-beta"], Some("3.0.0-beta")),
    ];
    for (versions, expected) in cases {
        assert_eq!(search(&path(versions)).await, expected.map(|name| root.path().join(name).join("nats-server")));
    }
}
