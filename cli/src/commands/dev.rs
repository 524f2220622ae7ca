//! `stepwell dev`: the four services, a NATS server and SQLite, with a project deployed and watched.

use std::fs::{DirBuilder, File};
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, ensure};
use clap::Args;
use stepwell_bus::link::Link;
use stepwell_bus::{Bus, Service, access};
use stepwell_model::command::AddKey;
use stepwell_model::{ApiKey, DEFAULT_ORGANIZATION, Role};
use stepwell_nats_server::{Server, User};
use stepwell_telemetry::Readiness;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use super::{project, run, serve};
use crate::client::{Client, DATA_FOLDER, DevFile};
use crate::services::Services;
use crate::settings::{ExecutorSettings, IngressSettings, LimitSettings, LogSettings, SandboxSettings};
use crate::{builder, output};

const PUBLISHER: &str = "publisher";
const WATCH_EVERY: Duration = Duration::from_millis(400);

#[derive(Args)]
pub struct Dev {
    /// The folder of workflows
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Where everything is stored
    #[arg(long, env = "STEPWELL_DATA", default_value = DATA_FOLDER, value_name = "PATH")]
    data: PathBuf,
    /// The address of the HTTP API; port 0 picks a free one
    #[arg(long, env = "STEPWELL_LISTEN", default_value = "127.0.0.1:7400", value_name = "ADDR")]
    listen: SocketAddr,
    /// Leave the runs to `stepwell serve executor`
    #[arg(long)]
    no_executor: bool,
    /// Start one run at once, and show it
    #[arg(long, value_name = "WORKFLOW")]
    run: Option<String>,
    /// Where records are kept [default: SQLite in the data folder]
    #[arg(long, env = "STEPWELL_STORE_URL", hide_env_values = true)]
    store_url: Option<String>,
    #[command(flatten)]
    limits: LimitSettings,
    #[command(flatten)]
    sandbox: SandboxSettings,
    #[command(flatten)]
    executor: ExecutorSettings,
    #[command(flatten)]
    ingress: IngressSettings,
    #[command(flatten)]
    logs: LogSettings,
}

impl Dev {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        self.logs.init()?;
        ensure!(self.dir.is_dir(), "{} is not a folder; `stepwell init` makes a project", self.dir.display());
        let _lock = claim(&self.data)?;
        let listener = serve::listen(self.listen).await?;
        let mut services = Services::new()?;
        let Some(nats) = services.meanwhile(start_nats(&self.data)).await? else { return Ok(()) };
        let result = match self.serve(&mut services, &nats, listener, json).await {
            Ok(()) => services.stop().await,
            failed => failed,
        };
        std::fs::remove_file(self.data.join(DevFile::NAME)).ok();
        nats.stop().await;
        result
    }

    /// Returns at a signal to stop.
    async fn serve(
        &self,
        services: &mut Services,
        nats: &Server,
        listener: TcpListener,
        json: bool,
    ) -> anyhow::Result<()> {
        let url = format!("http://{}", reachable(listener.local_addr()?));
        let connect = async |service: Service| Bus::connect(&nats.url(service.name()), service).await;
        let sqlite = || format!("sqlite://{}", self.data.join("records.sqlite").display());
        let store = stepwell_store::open(&self.store_url.clone().unwrap_or_else(sqlite)).await?;

        let bus = connect(Service::Recorder).await?;
        services.start("recorder", |stop| stepwell_recorder::run(bus, store, stop));
        let loopback = ["127.0.0.0/8", "::1/128"].map(|range| range.parse().expect("the ranges are valid"));
        let (bus, limits) = (connect(Service::Scheduler).await?, self.limits.limits(&self.sandbox, loopback.into()));
        services.start("scheduler", |stop| stepwell_scheduler::run(bus, limits, stop));
        if !self.no_executor {
            let (bus, settings) = (connect(Service::Executor).await?, self.executor.settings(&self.sandbox));
            services.start("executor", |stop| stepwell_executor::run(bus, settings, stop, || {}));
        }
        let (bus, readiness) = (connect(Service::Ingress).await?, Readiness::default());
        let settings = stepwell_ingress::Settings {
            listener,
            open_routes: stepwell_telemetry::routes(readiness.clone()),
            builder: Box::new(|sources, limits| Box::pin(builder::build(sources, limits))),
            waiting_callers: self.ingress.max_waiting_callers,
        };
        let (ready, is_ready) = oneshot::channel();
        services.start("ingress", |stop| stepwell_ingress::run(bus.clone(), settings, stop, || _ = ready.send(())));

        let session = async {
            is_ready.await?;
            let api_key = admin_key(&self.data, &bus).await?;
            let client = Client::new(url.parse()?, &api_key)?;
            let mut deployed = None;
            self.deploy_changes(&client, &mut deployed).await;
            let (nats_url, executor_nats_url) = (nats.url(PUBLISHER), nats.url(Service::Executor.name()));
            let (path, file) = (self.data.join(DevFile::NAME), DevFile { url, api_key, nats_url, executor_nats_url });
            readiness.set(true);
            write_private(&path, &serde_json::to_string_pretty(&file)?)?;
            output::note(format!(
                "Stepwell is ready at {}. Its API key and NATS URLs are in {}.",
                file.url,
                path.display()
            ));
            tokio::join!(self.first_run(&client, json), self.watch(&client, deployed));
            Ok(())
        };
        services.meanwhile(session).await?;
        readiness.set(false);
        Ok(())
    }

    async fn first_run(&self, client: &Client, json: bool) {
        if let Some(workflow) = &self.run {
            run::start_and_show(client, workflow, &run::Body::default(), json)
                .await
                .unwrap_or_else(|error| output::error(&error));
            output::note("The engine keeps running; Ctrl-C stops it.");
        }
    }

    async fn watch(&self, client: &Client, mut deployed: Option<project::Read>) {
        loop {
            tokio::time::sleep(WATCH_EVERY).await;
            self.deploy_changes(client, &mut deployed).await;
        }
    }

    /// Compares contents, since file events are missed on some file systems and are noisy on the rest.
    async fn deploy_changes(&self, client: &Client, last: &mut Option<project::Read>) {
        let dir = self.dir.clone();
        let Ok(read) = tokio::task::spawn_blocking(move || stepwell_compiler::read_project(&dir)).await else { return };
        if last.as_ref() == Some(&read) {
            return;
        }
        match project::deploy(client, last.insert(read)).await {
            Ok(answer) => output::note(project::summary(&answer)),
            Err(error) => output::note(format!("Not deployed; earlier versions keep running.\n{error:#}")),
        }
    }
}

/// Makes the data folder ours until the file is dropped, or the process dies.
fn claim(data: &Path) -> anyhow::Result<File> {
    let prepare = || {
        DirBuilder::new().recursive(true).mode(0o700).create(data)?;
        File::create(data.join("lock"))
    };
    let lock = prepare().with_context(|| format!("cannot use {} for data", data.display()))?;
    ensure!(lock.try_lock().is_ok(), "another `stepwell dev` is using {}; stop it, or pass --data", data.display());
    // One that a killed process left would send others to an engine that is not ready.
    std::fs::remove_file(data.join(DevFile::NAME)).ok();
    if data.ends_with(DATA_FOLDER) {
        std::fs::write(data.join(".gitignore"), "*\n")?;
    }
    Ok(lock)
}

async fn start_nats(data: &Path) -> anyhow::Result<Server> {
    let user =
        |name: &str, access::Permissions { publish, subscribe }| User { name: name.to_owned(), publish, subscribe };
    let mut users = Service::ALL
        .map(|service| user(service.name(), service.permissions(&DEFAULT_ORGANIZATION)))
        .into_iter()
        .collect::<Vec<_>>();
    users.push(user(PUBLISHER, access::publisher(&DEFAULT_ORGANIZATION)));
    Server::start(&stepwell_nats_server::locate().await?, &data.join("nats"), &users).await
}

/// The same key after each restart, so that programs which hold it keep working.
async fn admin_key(data: &Path, bus: &Bus) -> anyhow::Result<String> {
    let path = data.join("api-key");
    if !path.exists() {
        write_private(&path, &ApiKey::generate_secret())?;
    }
    let secret = std::fs::read_to_string(path)?.trim().to_owned();
    let link = Link::open(bus);
    link.send(AddKey(ApiKey::new(&secret, DEFAULT_ORGANIZATION, Role::Admin))).await?;
    Ok(secret)
}

/// Readable by its owner alone, and never seen half written.
fn write_private(path: &Path, text: &str) -> anyhow::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().expect("it is in the data folder"))?;
    writeln!(file, "{text}")?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

fn reachable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address }
}
