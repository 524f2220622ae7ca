//! `stepwell orgs`

use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::{Map, Value, json};
use stepwell_views::access::{Credentials, NewOrganization, OrganizationView};
use stepwell_views::lists::Organizations;

use crate::client::{ApiResponse, Connection};
use crate::output::{self, optional, or_blank};

#[derive(Args)]
#[command(after_help = super::examples!("orgs create acme --owner ada", "orgs set acme --concurrency 20 --unset pool"))]
pub struct Orgs {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// List the organizations
    List,
    /// Create an organization, and print its first admin key and its NATS URL; they are not shown again
    Create {
        name: String,
        /// The owner of the first admin key
        #[arg(long)]
        owner: Option<String>,
    },
    /// Show an organization's settings
    Show { name: String },
    /// Change some of an organization's settings
    Set {
        name: String,
        #[command(flatten)]
        changes: Changes,
    },
    /// Print a new NATS URL for an organization; the old URL stops working
    ReplaceNatsCredentials { name: String },
}

#[derive(Args)]
#[group(required = true)]
struct Changes {
    /// The maximum number of the organization's runs that execute at once
    #[arg(long)]
    concurrency: Option<u32>,
    /// The organization's plan
    #[arg(long)]
    plan: Option<String>,
    /// The executor pool that executes the organization's runs
    #[arg(long)]
    pool: Option<String>,
    /// The settings to reset to their defaults
    #[arg(long, value_delimiter = ',', value_parser = ["concurrency", "plan", "pool"], value_name = "SETTINGS")]
    unset: Vec<String>,
}

impl Changes {
    /// The body is a patch: a null unsets a setting, and a setting that is left out stays as it is.
    fn body(self) -> anyhow::Result<Map<String, Value>> {
        let all = [("concurrency", json!(self.concurrency)), ("plan", json!(self.plan)), ("pool", json!(self.pool))];
        let mut body = Map::new();
        for (setting, value) in all {
            let unset = self.unset.iter().any(|name| name == setting);
            anyhow::ensure!(!unset || value.is_null(), "{setting} cannot be both set and unset");
            if unset || !value.is_null() {
                body.insert(setting.to_owned(), value);
            }
        }
        Ok(body)
    }
}

impl Orgs {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        match self.action.unwrap_or(Action::List) {
            Action::List => {
                let header = ["ORGANIZATION", "SHARD", "CONCURRENCY", "PLAN", "POOL"];
                output::list(&client.get::<Organizations>(&["orgs"], &[]).await?, json, header, row);
            }
            Action::Create { name, owner } => {
                let body = NewOrganization { name: name.into(), owner: owner.map(Into::into) };
                show_credentials(&client.post(&["orgs"], &body).await?, json);
            }
            Action::Show { name } => show(&client.get(&["orgs", &name], &[]).await?, json),
            Action::Set { name, changes } => {
                show(&client.call(Method::PATCH, &["orgs", &name], &changes.body()?).await?, json)
            }
            Action::ReplaceNatsCredentials { name } => {
                show_credentials(&client.post(&["orgs", &name, "nats-credentials"], &()).await?, json)
            }
        }
        Ok(())
    }
}

fn row(OrganizationView { name, shard, settings }: &OrganizationView) -> [String; 5] {
    [
        name.to_string(),
        shard.to_string(),
        or_blank(&settings.concurrency),
        or_blank(&settings.plan),
        or_blank(&settings.pool),
    ]
}

fn show(organization: &ApiResponse<OrganizationView>, json: bool) {
    if json {
        return output::json(&organization.json);
    }
    output::fields([
        ("Organization", Some(organization.name.to_string())),
        ("Shard", Some(organization.shard.to_string())),
        ("Concurrency", optional(&organization.settings.concurrency)),
        ("Plan", optional(&organization.settings.plan)),
        ("Pool", optional(&organization.settings.pool)),
    ]);
}

fn show_credentials(credentials: &ApiResponse<Credentials>, json: bool) {
    if json {
        return output::json(&credentials.json);
    }
    output::fields([
        ("Organization", Some(credentials.name.to_string())),
        ("API key", optional(&credentials.api_key)),
        ("NATS URL", Some(credentials.nats_url.clone())),
    ]);
}
