//! `stepwell credentials` manages the credentials that need an admin's confirmation after a restore.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use clap::{Args, Subcommand};
use serde_json::json;
use stepwell_bus::link::Links;
use stepwell_model::messages::{AddKey, GetShard};
use stepwell_model::{ApiKey, DEFAULT_ORGANIZATION, Name, Role};
use stepwell_views::access::Confirmation;
use stepwell_views::lists::RestoredCredentials;

use super::keys::role_text;
use crate::client::{ApiResponse, Client, Connection};
use crate::output::{self, or_blank};
use crate::settings::AdminSettings;

const PATH: &str = "restored-credentials";
const SCHEDULER_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Args)]
#[command(after_help = super::examples!(
    "credentials",
    "credentials confirm key_0123456789ab webhook:refund",
    "credentials confirm --all --organization acme",
    "credentials recover --config secrets/admin/stepwell.toml",
))]
pub struct Credentials {
    #[command(subcommand)]
    action: Option<Action>,
    /// The organization, if it is not your key's own. Only a platform admin can list or confirm another organization's
    /// credentials
    #[arg(long, global = true, value_name = "NAME")]
    organization: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// List the API keys, webhook URLs and NATS passwords that do not work until they are confirmed
    List,
    /// Make restored credentials work again. First repeat any revocation or replacement that you made after the backup
    Confirm {
        /// The credentials' ids, as the list shows them
        #[arg(required_unless_present_any = ["all", "all_organizations"], conflicts_with_all = ["all", "all_organizations"])]
        ids: Vec<String>,
        /// Confirm all credentials of the organization
        #[arg(long)]
        all: bool,
        /// Confirm all credentials of every organization, as a platform admin
        #[arg(long, conflicts_with = "organization")]
        all_organizations: bool,
    },
    /// Create an admin key and print it once. This needs the admin settings from `bootstrap`, and no API key
    Recover(AdminSettings),
}

impl Credentials {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let response = match self.action.unwrap_or(Action::List) {
            Action::Recover(admin) => return recover(&admin, self.organization, json).await,
            Action::List => {
                let query = [("organization", self.organization.as_deref())];
                self.connection.client()?.get(&[PATH], &query).await?
            }
            Action::Confirm { ids, all, all_organizations } => {
                let client = self.connection.client()?;
                let response = if all_organizations {
                    confirm_everywhere(&client).await?
                } else {
                    let body = Confirmation { organization: self.organization.map(Name::from), ids, all };
                    client.post(&[PATH, "confirm"], &body).await?
                };
                output::note("These credentials work again:");
                response
            }
        };
        let header = ["ORGANIZATION", "ID", "OWNER", "ROLE", "NAME"];
        output::list(&response, json, header, |credential| {
            let role = role_text(or_blank(&credential.role), credential.platform_admin == Some(true));
            [
                credential.organization.to_string(),
                credential.id.clone(),
                or_blank(&credential.owner),
                role,
                or_blank(&credential.name),
            ]
        });
        Ok(())
    }
}

/// Confirms the credentials of every organization, and joins the responses into one.
async fn confirm_everywhere(client: &Client) -> anyhow::Result<ApiResponse<RestoredCredentials>> {
    let waiting = client.get_all::<RestoredCredentials>(&[PATH], &[]).await?;
    let organizations: BTreeSet<Name> = waiting.into_iter().map(|credential| credential.organization).collect();
    let mut confirmed = Vec::new();
    for organization in organizations {
        let body = Confirmation { organization: Some(organization), ids: Vec::new(), all: true };
        let response = client.post::<RestoredCredentials>(&[PATH, "confirm"], &body).await?;
        confirmed.extend(response.raw_items("credentials")?);
    }
    ApiResponse::parse(format!(r#"{{"credentials":{}}}"#, serde_json::to_string(&confirmed)?))
}

/// Creates an admin key through the admin's NATS user. That user is in the servers' settings and not in any backup, so
/// no restored credential can do this.
async fn recover(admin: &AdminSettings, organization: Option<String>, json: bool) -> anyhow::Result<()> {
    let secret = ApiKey::generate_secret();
    let platform_admin = organization.is_none();
    let organization = organization.map_or(DEFAULT_ORGANIZATION, Name::from);
    let key = ApiKey::new(ApiKey::hash(&secret), organization.clone(), Role::Admin);
    let key = ApiKey { platform_admin, name: Some("recovered".into()), ..key };
    let link = Links::new(&admin.connect().await?.0).to(0);
    let add = async {
        // Adding a key would also create its organization, which a mistyped name must not do.
        let exists = platform_admin || link.send(GetShard(organization.clone())).await?.is_some();
        ensure!(exists, "there is no organization named {organization:?}");
        link.send(AddKey(key.clone())).await
    };
    tokio::time::timeout(SCHEDULER_TIMEOUT, add)
        .await
        .ok()
        .context("no scheduler answers; start the services first")??;
    let owner = if platform_admin { "a platform admin".to_owned() } else { format!("an admin of {organization}") };
    output::note(format!("Made {}, the key of {owner}. It is not shown again.", key.id));
    let response =
        json!({ "id": key.id, "organization": organization, "platformAdmin": platform_admin, "apiKey": secret });
    output::json_or_text(&response.to_string(), json, &secret);
    Ok(())
}
