//! `stepwell keys`

use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::json;

use crate::client::{Connection, Object};
use crate::output;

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
    /// Make a key, and print it this once
    Create {
        /// Who uses it; runs and approvals show this
        #[arg(long)]
        owner: String,
        /// viewer, operator, developer, admin or worker
        #[arg(long)]
        role: String,
        /// What it is for
        #[arg(long)]
        name: Option<String>,
        /// Let it manage organizations too
        #[arg(long)]
        platform_admin: bool,
    },
    /// Make a key useless for good
    Revoke { id: String },
}

impl Keys {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        match self.action.unwrap_or(Action::List) {
            Action::List => {
                let header = ["ID", "OWNER", "ROLE", "NAME", "CREATED", "STATUS"];
                output::list(&client.get(&["keys"], &[]).await?, json, "keys", header, |key| {
                    let [id, owner, role, name, at] =
                        ["id", "owner", "role", "name", "createdAt"].map(|field| key.text(field));
                    let role = if key.is_true("platformAdmin") { "platform admin".to_owned() } else { role };
                    let status = if key.is_true("unconfirmed") { "unconfirmed" } else { "active" };
                    [id, owner, role, name, at, status.to_owned()]
                })?;
            }
            Action::Create { owner, role, name, platform_admin } => {
                let body = json!({ "owner": owner, "role": role, "name": name, "platformAdmin": platform_admin });
                let answer = client.post(&["keys"], &body).await?;
                let key = Object::parse(&answer)?;
                output::note(format!("Made {}. It is not shown again.", key.text("id")));
                output::answer(&answer, json, key.text("apiKey"));
            }
            Action::Revoke { id } => {
                output::answer(
                    &client.call(Method::DELETE, &["keys", &id], &()).await?,
                    json,
                    format!("Revoked {id}."),
                );
            }
        }
        Ok(())
    }
}
