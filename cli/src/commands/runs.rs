//! `stepwell runs`

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use clap::Args;
use serde_json::json;

use crate::arguments::{Filter, Paging};
use crate::client::{Client, Connection, Object};
use crate::{output, words};

const SEARCH_TIME: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Runs {
    /// Count all that match, by workflow, status and error code
    #[arg(long, conflicts_with_all = ["limit", "cursor"])]
    count: bool,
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
        query.extend(fields.iter().map(|(name, value)| (*name, Some(value.as_str()))));
        if self.count {
            query.push(("limit", Some("1000")));
            return count(&client, &query, json).await;
        }
        let [limit, (_, cursor)] = self.paging.query();
        query.push(limit);
        let began = Instant::now();
        // A search for something rare stops early, often with nothing found.
        let go_on = |page: &Object| page.list("runs").is_empty() && began.elapsed() <= SEARCH_TIME;
        let answer = client.pages_while(&["runs"], &query, cursor.map(str::to_owned), go_on).await?;
        let header = ["RUN", "WORKFLOW", "WORKFLOW ID", "STATUS", "STARTED", "DETAIL"];
        output::list(&answer, json, "runs", header, |run| {
            let [id, workflow, workflow_id, status, at] =
                ["id", "workflow", "workflowId", "status", "startedAt"].map(|field| run.text(field));
            [id, workflow, workflow_id, status, at, words::detail(run).unwrap_or_default()]
        })
    }
}

async fn count(client: &Client, query: &[(&str, Option<&str>)], json: bool) -> anyhow::Result<()> {
    let mut counts = BTreeMap::<_, u64>::new();
    let add = |page: &Object| {
        for run in page.list("runs") {
            let code = run.object("error").map(|error| error.text("code"));
            *counts.entry((run.text("workflow"), run.text("status"), code)).or_default() += 1;
        }
    };
    client.each_page(&["runs"], query, add).await?;
    let counts = counts.into_iter().map(|((workflow, status, code), runs)| {
        json!({ "workflow": workflow, "status": status, "errorCode": code, "runs": runs })
    });
    let answer = json!({ "counts": Vec::from_iter(counts) }).to_string();
    output::list(&answer, json, "counts", ["WORKFLOW", "STATUS", "ERROR", "RUNS"], |count| {
        ["workflow", "status", "errorCode", "runs"].map(|field| count.text(field))
    })
}
