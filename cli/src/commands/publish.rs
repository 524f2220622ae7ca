//! `stepwell publish`

use clap::Args;
use stepwell_model::Name;
use stepwell_views::WorkflowView;
use stepwell_views::deployments::{ChosenVersion, Drafts};
use stepwell_views::lists::Workflows;

use crate::client::{ApiResponse, Connection};
use crate::output;

#[derive(Args)]
pub struct Publish {
    /// The workflows to publish [default: every workflow with an unpublished draft]
    names: Vec<String>,
    /// Publish this version of one workflow instead of its draft; an earlier version rolls the workflow back
    #[arg(long, requires = "names")]
    version: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Publish {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        let response: ApiResponse<Workflows> = match (self.version, &self.names[..]) {
            (version @ Some(_), [name]) => {
                let workflow =
                    client.post::<WorkflowView>(&["workflows", name, "publish"], &ChosenVersion { version }).await?;
                ApiResponse::parse(format!(r#"{{"workflows":[{}]}}"#, workflow.json))?
            }
            (Some(_), _) => anyhow::bail!("--version is for one workflow at a time"),
            (None, names) => {
                let workflows = (!names.is_empty()).then(|| names.iter().map(Name::from).collect());
                client.post(&["publications"], &Drafts { workflows }).await?
            }
        };
        let line = |workflow: &WorkflowView| {
            format!(
                "Published {} ({}), which is {}",
                workflow.name,
                output::or_blank(&workflow.version),
                workflow.status
            )
        };
        let lines: Vec<String> = response.workflows.iter().map(line).collect();
        output::json_or_text(
            &response.json,
            json,
            if lines.is_empty() { "Every draft is published already.".into() } else { lines.join("\n") },
        );
        Ok(())
    }
}
