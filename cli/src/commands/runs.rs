//! `stepwell runs`

use clap::Args;

use crate::arguments::{Filter, Paging};
use crate::client::Connection;
use crate::{output, words};

#[derive(Args)]
pub struct Runs {
    #[command(flatten)]
    paging: Paging,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    connection: Connection,
}

impl Runs {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        let fields = self.filter.fields(&client).await?;
        let mut query = vec![("query", self.filter.query.as_deref())];
        query.extend(fields.iter().map(|(name, value)| (*name, Some(value.as_str()))).chain(self.paging.query()));
        let header = ["RUN", "WORKFLOW", "WORKFLOW ID", "STATUS", "STARTED", "DETAIL"];
        output::list(&client.get(&["runs"], &query).await?, json, "runs", header, |run| {
            let [id, workflow, workflow_id, status, at] =
                ["id", "workflow", "workflowId", "status", "startedAt"].map(|field| run.text(field));
            [id, workflow, workflow_id, status, at, words::detail(run).unwrap_or_default()]
        })
    }
}
