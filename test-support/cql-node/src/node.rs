//! Configures, starts and stops one node.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use tempfile::TempDir;

use crate::install;
use crate::process::Process;

const START_TIME_MAX: Duration = Duration::from_secs(180);
const LOG: &str = "cassandra.log";
const CERTIFICATE: &str = "certificate.pem";

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Whether the node requires a password and TLS.
    pub secure: bool,
    /// The folder in which the node's folder is created. The default is the system's temporary folder.
    pub parent: Option<PathBuf>,
}

/// A running Cassandra node. Dropping this value kills the node and removes its data.
pub struct Node {
    // This field comes before `folder`, so that the process is killed before its folder is removed.
    process: Process,
    folder: TempDir,
    port: u16,
    secure: bool,
}

impl Node {
    /// Starts a node, and returns when it answers queries.
    pub fn start(options: Options) -> Result<Self> {
        let parent = std::path::absolute(options.parent.unwrap_or_else(std::env::temp_dir))?;
        fs::create_dir_all(&parent)?;
        let folder = TempDir::with_prefix_in("stepwell-cql-", parent)?;
        let port = configure(folder.path(), options.secure)?;
        let mut node = Self { process: launch(folder.path())?, folder, port, secure: options.secure };
        node.wait_for("Startup complete")?;
        if node.secure {
            node.wait_for("Created default superuser role")?;
        }
        Ok(node)
    }

    /// Returns the URL of `keyspace`. For a secure node, the URL includes the credentials and the certificate.
    pub fn url(&self, keyspace: &str) -> String {
        let address = format!("127.0.0.1:{}/{keyspace}", self.port);
        if self.secure {
            format!("scylla://cassandra:cassandra@{address}?ca={}", self.folder.path().join(CERTIFICATE).display())
        } else {
            format!("scylla://{address}")
        }
    }

    /// Returns the process id, which changes with each restart.
    pub fn id(&self) -> u32 {
        self.process.child.id()
    }

    /// Sends SIGKILL, and waits until the process is gone.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Restarts the node on the same port and with the same data. A node that still runs is killed first.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        self.process = launch(self.folder.path())?;
        self.wait_for("Startup complete")
    }

    fn wait_for(&mut self, line: &str) -> Result<()> {
        let deadline = Instant::now() + START_TIME_MAX;
        loop {
            let ended = self.process.child.try_wait()?.is_some();
            let log = fs::read(self.folder.path().join(LOG))?;
            let log = String::from_utf8_lossy(&log);
            ensure!(!ended, "Cassandra ended while starting:\n{log}");
            if log.contains(line) {
                return Ok(());
            }
            ensure!(Instant::now() < deadline, "Cassandra did not start within {START_TIME_MAX:?}:\n{log}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

/// Writes the node's configuration into `folder`, and returns the port for clients.
fn configure(folder: &Path, secure: bool) -> Result<u16> {
    let [port, storage_port] = free_ports()?;
    let mut settings = include_str!("../conf/cassandra.yaml")
        .replace("$PORT", &port.to_string())
        .replace("$STORAGE_PORT", &storage_port.to_string());
    if secure {
        settings.push_str(include_str!("../conf/secure.yaml"));
        keytool(folder, "-genkeypair -keyalg EC -dname CN=stepwell -ext san=ip:127.0.0.1")?;
        keytool(folder, &format!("-exportcert -rfc -file {CERTIFICATE}"))?;
    }
    fs::write(folder.join("cassandra.yaml"), settings)?;
    fs::write(folder.join("jvm.options"), include_str!("../conf/jvm.options"))?;
    fs::write(folder.join("logback.xml"), include_str!("../conf/logback.xml"))?;
    fs::create_dir(folder.join("triggers"))?;
    Ok(port)
}

/// Returns two free ports below the system's ephemeral range, so that no other socket takes them during a start or a
/// restart.
fn free_ports() -> Result<[u16; 2]> {
    let pairs = std::iter::repeat_with(|| rand::random_range(5_000..16_000) * 2).map(|port| [port, port + 1]);
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    pairs.take(100).find(|pair| pair.iter().all(is_free)).context("cannot find free ports on 127.0.0.1")
}

fn keytool(folder: &Path, arguments: &str) -> Result<()> {
    install::run(
        Command::new(install::jdk()?.join("bin/keytool"))
            .args(arguments.split(' '))
            .args(["-alias", "node", "-keystore", "keystore.p12", "-storepass", "stepwell"])
            .current_dir(folder),
    )
}

fn launch(folder: &Path) -> Result<Process> {
    let jdk = install::jdk()?;
    let jars = install::jars(&jdk)?;
    let log = File::create(folder.join(LOG))?;
    let mut command = Command::new(jdk.join("bin/java"));
    command
        .arg("@jvm.options")
        .arg(format!("-Dcassandra.config=file://{}", folder.join("cassandra.yaml").display()))
        .arg(format!("-javaagent:{}", jars.join("jamm-0.4.0.jar").display()))
        .arg("-cp")
        .arg(jars.join("*"))
        .arg("org.apache.cassandra.service.CassandraDaemon")
        .current_dir(folder)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log);
    Process::spawn(command).context("cannot run Java")
}
