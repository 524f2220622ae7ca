//! `stepwell secrets`

use std::io::IsTerminal;

use anyhow::Context as _;
use clap::{Args, Subcommand};
use reqwest::Method;
use stepwell_views::access::{DeletedSecret, SecretValue, SecretView};
use stepwell_views::lists;

use crate::client::Connection;
use crate::output;

#[derive(Args)]
#[command(after_help = super::examples!("secrets set PAY_TOKEN < token.txt", "secrets delete PAY_TOKEN"))]
pub struct Secrets {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// List the secrets' names
    List,
    /// Set or replace a secret
    Set {
        name: String,
        /// The value. Other users of this machine can see arguments, so prefer standard input [default: standard input,
        /// without its final newline]
        value: Option<String>,
    },
    /// Delete a secret
    Delete { name: String },
}

impl Secrets {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        match self.action.unwrap_or(Action::List) {
            Action::List => {
                let response = client.get::<lists::Secrets>(&["secrets"], &[]).await?;
                output::list(&response, json, ["SECRET", "UPDATED"], |secret| {
                    [secret.name.clone(), secret.updated_at.to_string()]
                });
            }
            Action::Set { name, value } => {
                let body = SecretValue { value: value.map_or_else(read_value, Ok)? };
                let response = client.call::<SecretView>(Method::PUT, &["secrets", &name], &body).await?;
                output::json_or_text(&response.json, json, format!("Set {name}."));
            }
            Action::Delete { name } => {
                let response = client.call::<DeletedSecret>(Method::DELETE, &["secrets", &name], &()).await?;
                output::json_or_text(&response.json, json, format!("Deleted {name}."));
            }
        }
        Ok(())
    }
}

fn read_value() -> anyhow::Result<String> {
    if std::io::stdin().is_terminal() {
        output::note("Type the value, and then Ctrl-D on a line of its own.");
    }
    let text = std::io::read_to_string(std::io::stdin()).context("cannot read standard input as UTF-8 text")?;
    Ok(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text).to_owned())
}
