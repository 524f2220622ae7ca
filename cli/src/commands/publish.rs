//! `stepwell publish`

use clap::Args;
use serde_json::json;

use crate::client::{Connection, Object};
use crate::output;

#[derive(Args)]
pub struct Publish {
    /// Workflows [default: each one whose draft is not published]
    names: Vec<String>,
    /// In place of the draft, for one workflow; an earlier version rolls it back
    #[arg(long, requires = "names")]
    version: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Publish {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        let answer = match (&self.version, &self.names[..]) {
            (Some(version), [name]) => {
                let workflow = client.post(&["workflows", name, "publish"], &json!({ "version": version })).await?;
                format!(r#"{{"workflows":[{workflow}]}}"#)
            }
            (Some(_), _) => anyhow::bail!("--version is for one workflow at a time"),
            (None, names) => {
                client.post(&["publications"], &json!({ "workflows": (!names.is_empty()).then_some(names) })).await?
            }
        };
        let line = |it: &Object| {
            format!("Published {} ({}), which is {}", it.text("name"), it.text("version"), it.text("status"))
        };
        let lines: Vec<String> = Object::parse(&answer)?.list("workflows").iter().map(line).collect();
        output::answer(
            &answer,
            json,
            if lines.is_empty() { "Every draft is published already.".into() } else { lines.join("\n") },
        );
        Ok(())
    }
}
