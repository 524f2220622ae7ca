//! `stepwell dev` runs the four services with a NATS server and SQLite, and deploys a project whenever it changes.

use std::collections::BTreeSet;
use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use clap::Args;
use stepwell_bus::link::Links;
use stepwell_bus::{Bus, Service};
use stepwell_compiler::{ConsultedPaths, FileStamps};
use stepwell_model::bundle::Problem;
use stepwell_model::messages::{AddKey, GetKey};
use stepwell_model::{ApiKey, DEFAULT_ORGANIZATION, Role};
use stepwell_nats_server::Server;
use stepwell_telemetry::Readiness;
use tokio::net::TcpListener;

use super::{bootstrap, project, redeploy, run};
use crate::client::{Client, DATA_FOLDER, DevFile};
use crate::services::{self, Plan, START_ORDER, ServiceSettings};
use crate::supervisor::Supervisor;
use crate::{builder, files, output, settings};

const KEY_FILE: &str = "api-key";
const POLL_INTERVAL: Duration = Duration::from_millis(400);

#[derive(Args)]
pub struct Dev {
    /// The folder of workflows
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The folder in which all data is stored
    #[arg(long, env = "STEPWELL_DATA", default_value = DATA_FOLDER, value_name = "PATH")]
    data: PathBuf,
    /// Start no executor, so that a separate `stepwell serve executor` executes the runs
    #[arg(long)]
    no_executor: bool,
    /// Start a run of this workflow as soon as the engine is ready, and follow it
    #[arg(long, value_name = "WORKFLOW")]
    run: Option<String>,
    #[command(flatten)]
    settings: ServiceSettings,
}

/// The state of the project at the last poll.
#[derive(Default)]
struct WatchState {
    consulted: Arc<ConsultedPaths>,
    /// The project's own files, and the stamps of `consulted`. Both are taken before packages are read, so that no
    /// change is missed.
    seen: Option<(project::SourcesResult, FileStamps)>,
    /// The sources of the last deploy, whether or not it succeeded.
    sent: Option<project::SourcesResult>,
    /// Whether the last deploy succeeded.
    is_deployed: bool,
    workflows: BTreeSet<String>,
    misnamed: Vec<Problem>,
}

impl Dev {
    pub async fn execute(mut self, json: bool) -> anyhow::Result<()> {
        self.settings.logs.init()?;
        ensure!(self.dir.is_dir(), "{} is not a folder; `stepwell init` makes a project", self.dir.display());
        let _lock = lock_data_folder(&self.data)?;
        self.settings.store_url.get_or_insert_with(|| settings::embedded_store(&self.data));
        self.settings.keys = std::mem::take(&mut self.settings.keys).with_missing_keys_from(&self.data)?;
        let listener = services::listen(self.settings.listen)?;
        let mut supervisor = Supervisor::new()?;
        let Some(nats) = supervisor.run_until_stopped(start_nats(&self.data, &self.settings.keys)).await? else {
            return Ok(());
        };
        let result = match self.serve(&mut supervisor, &nats, listener, json).await {
            Ok(()) => supervisor.stop().await,
            failed => failed,
        };
        std::fs::remove_file(self.data.join(DevFile::NAME)).ok();
        nats.stop().await;
        result
    }

    /// Starts the services and watches the project, until a stop signal arrives.
    async fn serve(
        &self,
        supervisor: &mut Supervisor,
        nats: &Server,
        listener: TcpListener,
        json: bool,
    ) -> anyhow::Result<()> {
        let mut file = DevFile {
            url: format!("http://{}", reachable(listener.local_addr()?)),
            // The key stays the same across restarts, so that programs which use it keep working.
            api_key: files::read_or_create(&self.data.join(KEY_FILE), || Ok(ApiKey::generate_secret()))?,
            nats_url: nats.url(&bootstrap::publisher(&DEFAULT_ORGANIZATION)),
            executor_nats_url: nats.url(Service::Executor.name()),
            admin_nats_url: nats.url(Service::Admin.name()),
        };
        let enabled = START_ORDER.into_iter().filter(|service| !self.no_executor || *service != Service::Executor);
        let plan = Plan {
            services: enabled.map(|service| (service, nats.url(service.name()).as_str().into())).collect(),
            listener: Some(listener),
            first_keys: vec![dev_admin_key(&file.api_key)],
            sole: true,
            default_egress: ["127.0.0.0/8", "::1/128"].map(|range| range.parse().expect("the ranges are valid")).into(),
        };
        let readiness = Readiness::default();
        let serving = readiness.flag();
        serving.set(true);
        if !services::start(supervisor, &self.settings, plan, &readiness).await? {
            return Ok(());
        }
        let session = async {
            readiness.wait().await;
            serving.set(false);
            self.replace_revoked_key(&mut file).await?;
            let client = Client::new(file.url.parse()?, &file.api_key)?;
            let mut watched = WatchState::default();
            self.deploy_changes(&client, &mut watched).await;
            serving.set(true);
            let path = self.data.join(DevFile::NAME);
            files::write_private(&path, &serde_json::to_string_pretty(&file)?)?;
            output::note(format!(
                "Stepwell is ready at {}. Its API key and NATS URLs are in {}.",
                file.url,
                path.display()
            ));
            if json {
                output::json(&serde_json::json!({ "url": file.url, "file": path }).to_string());
            }
            match client.sign_in_link().await {
                Ok(link) => output::note(format!("Sign in to the console: {link}")),
                Err(error) => output::error(&error),
            }
            tokio::join!(self.first_run(&client, json), self.watch(&client, watched));
            Ok(())
        };
        supervisor.run_until_stopped(session).await?;
        serving.set(false);
        Ok(())
    }

    /// Replaces the API key if it is revoked or unconfirmed. `dev` cannot deploy without a key, and this is safe
    /// because whoever can start `dev` already has access to all its data.
    async fn replace_revoked_key(&self, file: &mut DevFile) -> anyhow::Result<()> {
        let link = Links::new(&Bus::connect(file.admin_nats_url.as_str(), Service::Admin).await?).to(0);
        let reason = match link.send(GetKey(ApiKey::hash(&file.api_key))).await? {
            None => "was revoked",
            // A restored key may have been revoked after the backup, so it needs confirmation like any other key.
            Some((key, _)) if key.unconfirmed => "was restored from a backup and is not confirmed",
            Some(_) => return Ok(()),
        };
        file.api_key = ApiKey::generate_secret();
        files::write_private(&self.data.join(KEY_FILE), &file.api_key)?;
        link.send(AddKey(dev_admin_key(&file.api_key))).await?;
        output::note(format!("The API key {reason}, so there is a new one."));
        Ok(())
    }

    async fn first_run(&self, client: &Client, json: bool) {
        if let Some(workflow) = &self.run {
            run::start_and_show(client, workflow, json).await.unwrap_or_else(|error| output::error(&error));
            output::note("The engine keeps running; Ctrl-C stops it.");
        }
    }

    async fn watch(&self, client: &Client, mut watched: WatchState) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            self.deploy_changes(client, &mut watched).await;
        }
    }

    /// Deploys the project if it has changed. This compares the files' contents, because file events are missed on some
    /// file systems and are noisy on the rest.
    /// Packages are too large to compare, so they are read again only when something has changed.
    async fn deploy_changes(&self, client: &Client, watched: &mut WatchState) {
        let dir = self.dir.clone();
        let consulted = watched.consulted.clone();
        let scan = move || {
            ((stepwell_compiler::read_own_files(&dir), consulted.stamps()), stepwell_compiler::misnamed_files(&dir))
        };
        let Ok((seen, misnamed)) = tokio::task::spawn_blocking(scan).await else { return };
        for file in &misnamed {
            if !watched.misnamed.contains(file) {
                project::warn_of_misnamed(file);
            }
        }
        watched.misnamed = misnamed;
        if watched.seen.as_ref() == Some(&seen) {
            return;
        }
        let read = match watched.seen.insert(seen).0.clone() {
            Ok(own_files) => {
                let (read, consulted) = builder::add_packages(&self.dir, own_files).await;
                watched.consulted = Arc::new(consulted);
                read
            }
            unreadable => unreadable,
        };
        if watched.sent.as_ref() == Some(&read) {
            return;
        }
        // All workflows are listed at the first deploy and after a failure, when the user is waiting to see that
        // everything works again.
        let list_all = !std::mem::take(&mut watched.is_deployed);
        match redeploy::deploy_changed(client, &self.data, watched.sent.insert(read), list_all).await {
            Ok(deployment) => {
                watched.is_deployed = true;
                let before = std::mem::replace(&mut watched.workflows, project::names(&deployment));
                for name in before.difference(&watched.workflows) {
                    let advice = format!("its triggers fire until: stepwell workflows off {name}");
                    output::marked("warning:", format!("{name} is gone from the folder but still deployed; {advice}"));
                }
                project::warn_of_unset_secrets(client, &deployment).await.unwrap_or_else(|error| output::error(&error));
            }
            Err(error) => output::note(format!("Not deployed; earlier versions keep running.\n{error:#}")),
        }
    }
}

/// Locks the data folder until the returned file is dropped or the process dies.
fn lock_data_folder(data: &Path) -> anyhow::Result<File> {
    files::make_private_folder(data)?;
    let lock = File::create(data.join("lock")).with_context(|| format!("cannot use {} for data", data.display()))?;
    ensure!(lock.try_lock().is_ok(), "another `stepwell dev` is using {}; stop it, or pass --data", data.display());
    // A `dev.json` that a killed process left behind would point other programs at an engine that is not ready.
    std::fs::remove_file(data.join(DevFile::NAME)).ok();
    if data.ends_with(DATA_FOLDER) {
        std::fs::write(data.join(".gitignore"), "*\n")?;
    }
    Ok(lock)
}

fn dev_admin_key(secret: &str) -> ApiKey {
    ApiKey { platform_admin: true, ..ApiKey::new(ApiKey::hash(secret), DEFAULT_ORGANIZATION, Role::Admin) }
}

async fn start_nats(data: &Path, keys: &settings::KeySettings) -> anyhow::Result<Server> {
    let users = bootstrap::nats_users([DEFAULT_ORGANIZATION.as_str()].into_iter());
    let tenants = bootstrap::nats_tenants(std::iter::empty(), keys)?;
    Server::start(&stepwell_nats_server::locate().await?, &data.join("nats"), &users, Some(&tenants)).await
}

/// Returns an address that a client can connect to, which an address such as 0.0.0.0 is not.
fn reachable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address }
}
