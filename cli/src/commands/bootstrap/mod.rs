//! `stepwell bootstrap` writes the secrets and settings of a deployment, in one folder for each kind of process.

mod nats;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use stepwell_bus::{Service, access, callout, subjects};
use stepwell_model::{ApiKey, DEFAULT_ORGANIZATION, Digest, NATS_ACCOUNTS, Shard, check_organization_name};
use stepwell_nats_server::{Tenants, User};

use crate::files::{make_private_folder, read_or_create, write_private};
use crate::output;
use crate::services::START_ORDER;
use crate::settings::KeySettings;
use nats::{Authority, Server};

#[derive(Args)]
#[command(
    after_help = "It needs no running service. Run it again to add shards or change a server: secrets stay as they are."
)]
pub struct Bootstrap {
    /// The folder to write the files to
    #[arg(default_value = "stepwell-secrets")]
    dir: PathBuf,
    /// The NATS servers, each as HOST[:CLIENT_PORT[:ROUTE_PORT[:MONITOR_PORT]]]. Three make a cluster
    #[arg(long, value_delimiter = ',', default_value = "localhost", value_name = "SERVERS")]
    nats_servers: Vec<Server>,
    /// The recorder's store [default: SQLite in its folder]
    #[arg(long, env = "STEPWELL_STORE_URL", hide_env_values = true)]
    store_url: Option<String>,
    /// An organization besides `default` whose NATS user is written into the servers' settings. Usually `orgs create`
    /// is enough
    #[arg(long, value_name = "NAME", value_parser = |name: &str| check_organization_name(name).map(|()| name.to_owned()))]
    organization: Vec<String>,
    /// The number of shards. It can increase, but must never decrease
    #[arg(long, env = "STEPWELL_SHARDS", value_parser = clap::value_parser!(Shard).range(1..=256))]
    shards: Option<Shard>,
}

/// Returns a NATS user for each service, and a user for each organization's publishers.
pub fn nats_users<'a>(organizations: impl Iterator<Item = &'a str>) -> Vec<User> {
    let user = |name: String, access::Permissions { publish, subscribe }| User { name, publish, subscribe };
    let services = Service::ALL.map(|service| user(service.name().to_owned(), service.permissions()));
    services.into_iter().chain(organizations.map(|name| user(publisher(name), access::publisher(name)))).collect()
}

/// Returns the settings that give each organization its own NATS account. `default` shares the services' account, in
/// which nobody else uses `_INBOX`.
pub fn nats_tenants<'a>(organizations: impl Iterator<Item = &'a str>, keys: &KeySettings) -> anyhow::Result<Tenants> {
    Ok(Tenants {
        issuer: keys.signing_key()?.public(),
        accounts: (0..NATS_ACCOUNTS).map(callout::account).collect(),
        isolated_users: organizations.filter(|name| *name != DEFAULT_ORGANIZATION).map(publisher).collect(),
        send_subject: format!("{}.>", subjects::TRIGGERS),
        receive_subject: format!("{}.>", subjects::FINISHED),
    })
}

pub fn publisher(organization: &str) -> String {
    format!("publisher-{organization}")
}

impl Bootstrap {
    pub fn execute(self, json: bool) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.nats_servers.len() != 2,
            "two NATS servers cannot survive the loss of one; give one, or three or more"
        );
        let dir = std::path::absolute(&self.dir)?;
        let folder = |name: &str| make_private_folder(&dir.join(name)).map(|()| dir.join(name));
        let admin = folder("admin")?;
        let secrets = folder("admin/secrets")?;
        let password =
            |name: &str| read_or_create(&secrets.join(format!("{name}.password")), || Ok(Digest::random().to_string()));
        let authority = Authority::load_or_create(&secrets)?;
        let organizations = self.organizations(&admin)?;
        let keys = KeySettings::default().with_missing_keys_from(&secrets)?;

        let users = nats_users(organizations.iter().map(String::as_str));
        let passwords = users.iter().map(|user| password(&user.name)).collect::<anyhow::Result<Vec<_>>>()?;
        let tenants = nats_tenants(organizations.iter().map(String::as_str), &keys)?;
        let shared =
            stepwell_nats_server::settings(users.iter().zip(passwords.iter().map(String::as_str)), Some(&tenants));
        nats::write_settings(&folder("nats")?, &self.nats_servers, shared, &password("route")?, &authority)?;
        write_private(&folder("grafana")?.join("admin-password"), &password("grafana")?)?;

        let url = |user: &str| password(user).map(|password| nats::url(&self.nats_servers, user, &password));
        let mut first_keys = Vec::new();
        for name in &organizations {
            let api_key = read_or_create(&secrets.join(format!("{name}.key")), || Ok(ApiKey::generate_secret()))?;
            let flag = if *name == DEFAULT_ORGANIZATION { ":platform" } else { "" };
            first_keys.push(format!("{name}:{}{flag}", ApiKey::hash(&api_key)));
            let access = json!({ "apiKey": api_key, "natsUrl": url(&publisher(name))? });
            write_private(&admin.join(format!("{name}.json")), &serde_json::to_string_pretty(&access)?)?;
        }

        let default_store = || format!("sqlite://{}", dir.join("recorder/records.sqlite").display());
        let single = Service::ALL.map(|service| (service.name(), "stepwell.toml", vec![service]));
        for (name, file, services) in single.into_iter().chain([("admin", "all.toml", START_ORDER.into())]) {
            let folder = folder(name)?;
            let has = |service| services.contains(&service);
            // The existing file is read first, to preserve settings that were added by hand.
            let path = folder.join(file);
            let mut settings: toml::Table =
                if path.exists() { std::fs::read_to_string(&path)?.parse()? } else { toml::Table::new() };
            let urls = services.iter().map(|service| url(service.name())).collect::<anyhow::Result<Vec<_>>>()?;
            settings.insert("nats-url".into(), urls.join(",").into());
            settings.insert("nats-ca".into(), "ca.pem".into());
            if has(Service::Ingress) {
                settings.insert("first-keys".into(), first_keys.clone().into());
                if let Some(key) = &keys.nats_signing_key {
                    settings.insert("nats-signing-key".into(), key.clone().into());
                }
            }
            if let Some(key) = &keys.secrets_key
                && (has(Service::Ingress) || has(Service::Scheduler))
            {
                settings.insert("secrets-key".into(), key.clone().into());
            }
            if has(Service::Recorder) && (self.store_url.is_some() || !settings.contains_key("store-url")) {
                settings.insert("store-url".into(), self.store_url.clone().unwrap_or_else(default_store).into());
            }
            if let Some(shards) = self.shards
                && (has(Service::Recorder) || has(Service::Scheduler))
            {
                settings.insert("shards".into(), shards.into());
            }
            write_private(&path, &settings.to_string())?;
            write_private(&folder.join("ca.pem"), &authority.certificate)?;
        }

        let access = admin.join(format!("{DEFAULT_ORGANIZATION}.json"));
        if json {
            // The key is printed only with `--json`, because printed text tends to end up in a log.
            let mut response: serde_json::Value = serde_json::from_slice(&std::fs::read(access)?)?;
            response["folder"] = json!(dir);
            output::json(&response.to_string());
        } else {
            output::note(format!("Wrote {}. Give each process only its own folder.", dir.display()));
            output::note(format!("The admin API key, and the NATS URL for publishers, are in {}.", access.display()));
        }
        Ok(())
    }

    /// Returns `default`, the organizations on the command line, and the organizations that `bootstrap` set up earlier.
    fn organizations(&self, admin: &Path) -> anyhow::Result<BTreeSet<String>> {
        let mut names: BTreeSet<String> =
            self.organization.iter().cloned().chain([DEFAULT_ORGANIZATION.into()]).collect();
        for entry in std::fs::read_dir(admin.join("secrets"))? {
            let name = entry?.file_name().to_string_lossy().strip_suffix(".key").map(str::to_owned);
            names.extend(name.filter(|name| check_organization_name(name).is_ok()));
        }
        Ok(names)
    }
}
