//! `stepwell orgs`

use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::{Map, Value, json};

use crate::client::{Connection, Object};
use crate::output;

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
    /// Make an organization, and print its first admin key and its NATS URL this once
    Create {
        name: String,
        /// Of that key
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
    /// Print a new NATS URL for an organization, and shut the last one out
    ReplaceNatsCredentials { name: String },
}

#[derive(Args)]
#[group(required = true)]
struct Changes {
    /// How many of its runs execute at once
    #[arg(long)]
    concurrency: Option<u32>,
    /// Its plan
    #[arg(long)]
    plan: Option<String>,
    /// The executors that take its runs
    #[arg(long)]
    pool: Option<String>,
    /// Settings that go back to their defaults
    #[arg(long, value_delimiter = ',', value_parser = ["concurrency", "plan", "pool"], value_name = "SETTINGS")]
    unset: Vec<String>,
}

impl Changes {
    fn body(self) -> anyhow::Result<Map<String, Value>> {
        let all = [("concurrency", json!(self.concurrency)), ("plan", json!(self.plan)), ("pool", json!(self.pool))];
        let mut body = Map::new();
        for (setting, value) in all {
            let unset = self.unset.iter().any(|name| name == setting);
            anyhow::ensure!(!unset || value.is_null(), "{setting} cannot be both set and unset");
            body.extend((unset || !value.is_null()).then(|| (setting.to_owned(), value)));
        }
        Ok(body)
    }
}

impl Orgs {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        let answer = match self.action.unwrap_or(Action::List) {
            Action::List => {
                let header = ["ORGANIZATION", "SHARD", "CONCURRENCY", "PLAN", "POOL"];
                return output::list(&client.get(&["orgs"], &[]).await?, json, "orgs", header, |organization| {
                    ["name", "shard", "concurrency", "plan", "pool"].map(|field| organization.text(field))
                });
            }
            Action::Create { name, owner } => client.post(&["orgs"], &json!({ "name": name, "owner": owner })).await?,
            Action::Show { name } => client.get(&["orgs", &name], &[]).await?,
            Action::Set { name, changes } => client.call(Method::PATCH, &["orgs", &name], &changes.body()?).await?,
            Action::ReplaceNatsCredentials { name } => client.post(&["orgs", &name, "nats-credentials"], &()).await?,
        };
        if json {
            output::json(&answer);
        } else {
            let organization = Object::parse(&answer)?;
            let fields = [
                ("Organization", "name"),
                ("Shard", "shard"),
                ("Concurrency", "concurrency"),
                ("Plan", "plan"),
                ("Pool", "pool"),
                ("API key", "apiKey"),
                ("NATS URL", "natsUrl"),
            ];
            output::fields(fields.map(|(label, field)| (label, organization.optional(field))));
        }
        Ok(())
    }
}
