//! `stepwell keys`

use anyhow::Context as _;
use clap::{Args, Subcommand};
use reqwest::Method;
use stepwell_views::access::{KeyView, NewKey};
use stepwell_views::{from_label, lists};

use crate::client::Connection;
use crate::output::{self, or_blank};

#[derive(Args)]
#[command(after_help = super::examples!("keys create --owner ada --role developer", "keys revoke key_0123456789ab"))]
pub struct Keys {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// List the keys that are not revoked
    List,
    /// Create a key and print it; it is not shown again
    Create {
        /// The person or system that uses the key, as shown on runs and approvals
        #[arg(long)]
        owner: String,
        /// The key's role: viewer, operator, developer, admin or worker
        #[arg(long)]
        role: String,
        /// A name that says what the key is for
        #[arg(long)]
        name: Option<String>,
        /// Also allow the key to manage organizations
        #[arg(long)]
        platform_admin: bool,
    },
    /// Revoke a key permanently
    Revoke { id: String },
}

impl Keys {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        match self.action.unwrap_or(Action::List) {
            Action::List => {
                let header = ["ID", "OWNER", "ROLE", "NAME", "CREATED", "STATUS"];
                output::list(&client.get::<lists::Keys>(&["keys"], &[]).await?, json, header, |key| {
                    let role = role_text(key.role.to_string(), key.platform_admin);
                    let status = if key.unconfirmed == Some(true) { "unconfirmed" } else { "active" };
                    [
                        key.id.to_string(),
                        or_blank(&key.owner),
                        role,
                        or_blank(&key.name),
                        or_blank(&key.created_at),
                        status.to_owned(),
                    ]
                });
            }
            Action::Create { owner, role, name, platform_admin } => {
                let role = from_label(&role).context("--role")?;
                let body = NewKey { owner: owner.into(), role, name: name.map(Into::into), platform_admin };
                let key = client.post::<KeyView>(&["keys"], &body).await?;
                output::note(format!("Made {}. It is not shown again.", key.id));
                output::json_or_text(&key.json, json, or_blank(&key.api_key));
            }
            Action::Revoke { id } => {
                let key = client.call::<KeyView>(Method::DELETE, &["keys", &id], &()).await?;
                output::json_or_text(&key.json, json, format!("Revoked {id}."));
            }
        }
        Ok(())
    }
}

pub fn role_text(role: String, is_platform_admin: bool) -> String {
    if is_platform_admin { "platform admin".to_owned() } else { role }
}
