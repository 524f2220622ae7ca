//! Runs the production topology as processes, as `stepwell bootstrap` sets it up, with TLS and a NATS user for each
//! service.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;
use tempfile::TempDir;

use crate::machine::{Machine, is_isolated};
use crate::{Api, CommandOutput, Process, until};

#[derive(Clone, Default)]
pub struct ClusterOptions {
    pub binary: PathBuf,
    pub nats_servers: usize,
    /// The store to use instead of SQLite.
    pub store_url: Option<String>,
    /// Extra arguments for `stepwell bootstrap`.
    pub arguments: Vec<String>,
    /// The folder in which the cluster's folder is created.
    pub parent: Option<PathBuf>,
}

/// One process of a cluster, which can be restarted on the same ports.
pub struct Member {
    /// `nats`, or the name of a service.
    pub kind: String,
    pub process: Process,
    /// A client for the service's metrics and health endpoints, or for the monitoring endpoint of NATS.
    pub monitor: Api,
    /// The address of the HTTP API, if the member is an ingress.
    url: String,
    pub command: Command,
    /// The member's network namespace. Once the program is [isolated](crate::machine::isolate), every member has its
    /// own, except for recorders, which stay with the store.
    pub machine: Option<Machine>,
}

pub struct Cluster {
    pub members: Vec<Member>,
    /// The binary for the processes that are added from now on.
    pub binary: PathBuf,
    pub folder: TempDir,
}

/// Returns a free port below the system's ephemeral range, so that nothing takes the port while its process is down.
pub fn free_port() -> u16 {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let next = || 10_000 + ((std::process::id() * 500 + TRIED.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16;
    std::iter::repeat_with(next)
        .take(20_000)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .expect("a port is free")
}

fn address(machine: &Option<Machine>) -> &str {
    machine.as_ref().map_or("127.0.0.1", |machine| &machine.address)
}

impl Member {
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&mut self.command);
    }

    pub async fn is_ready(&self) -> bool {
        let path = if self.kind == "nats" { "/healthz" } else { "/readyz" };
        let answer = self.monitor.request(reqwest::Method::GET, path).send().await;
        answer.is_ok_and(|answer| answer.status().is_success())
    }
}

impl Cluster {
    /// Returns a cluster in which NATS is started and the store is migrated, but no service runs yet.
    pub async fn prepare(options: ClusterOptions) -> Self {
        let mut cluster =
            Self { members: Vec::new(), binary: options.binary, folder: crate::folder(options.parent.as_deref()) };
        let ports: Vec<[u16; 3]> = (0..options.nats_servers).map(|_| [(); 3].map(|()| free_port())).collect();
        let machines = Vec::from_iter(ports.iter().map(|_| is_isolated().then(Machine::new)));
        let server = |([client, route, monitor], machine): (&[u16; 3], _)| {
            format!("{}:{client}:{route}:{monitor}", address(machine))
        };
        let servers: Vec<String> = ports.iter().zip(&machines).map(server).collect();
        let mut bootstrap = cluster.command();
        bootstrap
            .args(["bootstrap", "."])
            .args(options.arguments)
            .envs(options.store_url.map(|url| ("STEPWELL_STORE_URL", url)));
        CommandOutput::of(bootstrap, &["--nats-servers", &servers.join(",")]).await.succeeded();

        let nats = crate::nats_server().await;
        for (number, ([.., monitor], machine)) in (1..).zip(ports.into_iter().zip(machines)) {
            let mut command = cluster.command_on(&machine, &nats);
            let file = cluster.folder.path().join(format!("nats/nats-{number}.conf"));
            let [usual, reachable] = ["127.0.0.1", address(&machine)].map(|host| format!("{host}:{monitor}"));
            let settings = std::fs::read_to_string(&file).expect("bootstrap wrote it").replace(&usual, &reachable);
            std::fs::write(file, settings).expect("it can be written");
            command.args(["-c", &format!("nats/nats-{number}.conf"), "-sd", &format!("nats-data/{number}")]);
            cluster.spawn("nats", command, machine, monitor, String::new());
        }
        cluster.run("recorder", &["migrate"]).await.succeeded();
        cluster
    }

    /// Starts these services, and returns once every process is ready.
    pub async fn start(&mut self, kinds: &[&str]) {
        for kind in kinds {
            self.add(kind, &[]);
        }
        self.ready().await;
    }

    /// Starts one service, and returns its index in `members`.
    pub fn add(&mut self, kind: &str, arguments: &[&str]) -> usize {
        let machine = (is_isolated() && kind != "recorder").then(Machine::new);
        let mut command = self.command_on(&machine, &self.binary);
        let host = address(&machine);
        let monitor = free_port();
        let listen = format!("{host}:{}", free_port());
        let config = if kind == "all" { "admin/all.toml".to_owned() } else { format!("{kind}/stepwell.toml") };
        command.args([
            "serve",
            kind,
            "--config",
            &config,
            "--listen",
            &listen,
            "--metrics-listen",
            &format!("{host}:{monitor}"),
        ]);
        command.args(arguments).env("STEPWELL_EGRESS_ALLOW", crate::ledger::address());
        self.spawn(kind, command, machine, monitor, format!("http://{listen}"))
    }

    fn spawn(
        &mut self,
        kind: &str,
        mut command: Command,
        machine: Option<Machine>,
        monitor: u16,
        url: String,
    ) -> usize {
        let process = Process::spawn(&mut command);
        let monitor = Api::new(&format!("http://{}:{monitor}", address(&machine)), "");
        self.members.push(Member { kind: kind.to_owned(), process, monitor, url, command, machine });
        self.members.len() - 1
    }

    pub async fn ready(&mut self) {
        for member in &mut self.members {
            let what = format!("a {} is ready", member.kind);
            let ready = async || {
                assert!(member.process.is_running(), "a {} has ended", member.kind);
                member.is_ready().await.then_some(())
            };
            until(&what, ready).await;
        }
    }

    /// Returns the indexes of all members of this kind.
    pub fn all(&self, kind: &str) -> Vec<usize> {
        (0..self.members.len()).filter(|index| self.members[*index].kind == kind).collect()
    }

    /// Waits until one of the members at `indexes` reports the value 1 for a metric series, such as
    /// `stepwell_shard_leader{shard="0"}`, and returns that member's index.
    pub async fn with_flag(&self, indexes: &[usize], series: &str) -> usize {
        let find = async || {
            for &index in indexes {
                if self.members[index].monitor.metric(series).await == Some(1.0) {
                    return Some(index);
                }
            }
            None
        };
        until(&format!("a process has {series}"), find).await
    }

    pub async fn leader(&self, shard: u32) -> usize {
        self.with_flag(&self.all("scheduler"), &format!("stepwell_shard_leader{{shard=\"{shard}\"}}")).await
    }

    pub async fn active_recorder(&self) -> usize {
        self.with_flag(&self.all("recorder"), "stepwell_recorder_active{shard=\"0\"}").await
    }

    /// Returns what the first NATS server's monitoring endpoint reports about a stream.
    pub async fn stream(&self, name: &str) -> Value {
        let report = self.members[0].monitor.get("/jsz?consumers=true").await;
        let accounts = report["account_details"].as_array().into_iter().flatten();
        let mut streams = accounts.filter_map(|account| account["stream_detail"].as_array()).flatten();
        streams.find(|stream| stream["name"] == name).cloned().unwrap_or_default()
    }

    /// Returns the index of the NATS server that leads a stream.
    pub async fn stream_leader(&self, name: &str) -> usize {
        let number = async || {
            self.stream(name).await["cluster"]["leader"].as_str()?.strip_prefix("nats-")?.parse::<usize>().ok()
        };
        until(&format!("{name} has a leader"), number).await - 1
    }

    /// Returns one client for each ingress.
    pub fn apis(&self, organization: &str) -> Vec<Api> {
        let ingresses = self.members.iter().filter(|member| matches!(&*member.kind, "ingress" | "all"));
        ingresses.map(|member| Api::new(&member.url, &self.access(organization, "apiKey"))).collect()
    }

    pub fn api(&self) -> Api {
        self.apis("default").swap_remove(0)
    }

    pub async fn publisher(&self, organization: &str) -> async_nats::jetstream::Context {
        crate::publisher(&self.access(organization, "natsUrl"), Some(self.folder.path().join("admin/ca.pem"))).await
    }

    pub fn access(&self, organization: &str, field: &str) -> String {
        let file =
            std::fs::read(self.folder.path().join(format!("admin/{organization}.json"))).expect("bootstrap wrote it");
        serde_json::from_slice::<Value>(&file).expect("it is JSON")[field]
            .as_str()
            .expect("it has the field")
            .to_owned()
    }

    /// Returns a command that runs `stepwell` in the cluster's folder.
    pub fn command(&self) -> Command {
        crate::command(&self.binary, self.folder.path())
    }

    fn command_on(&self, machine: &Option<Machine>, program: &Path) -> Command {
        let folder = self.folder.path();
        machine.as_ref().map_or_else(|| crate::command(program, folder), |machine| machine.command(program, folder))
    }

    /// Runs `stepwell` with the settings of `admin` or of a service.
    pub async fn run(&self, settings: &str, arguments: &[&str]) -> CommandOutput {
        let mut command = self.command();
        command.env("STEPWELL_CONFIG", format!("{settings}/stepwell.toml"));
        CommandOutput::of(command, arguments).await
    }
}
