//! `stepwell runs`

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use clap::Args;
use serde_json::json;
use stepwell_views::lists;

use crate::arguments::{Filter, Paging};
use crate::client::{Client, Connection};
use crate::describe;
use crate::output::{self, or_blank};

const SEARCH_TIME: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Runs {
    /// Count all matching runs, grouped by workflow, status and error code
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
        let [limit, cursor] = self.paging.query();
        query.push(limit);
        let start_time = Instant::now();
        let mut page = client.get::<lists::Runs>(&["runs"], &[&query[..], &[cursor]].concat()).await?;
        // A search for something rare stops early, often with nothing found.
        while page.runs.is_empty() && page.next_cursor.is_some() && start_time.elapsed() <= SEARCH_TIME {
            let cursor = page.value.next_cursor;
            page = client.get(&["runs"], &[&query[..], &[("cursor", cursor.as_deref())]].concat()).await?;
        }
        let header = ["RUN", "WORKFLOW", "WORKFLOW ID", "STATUS", "STARTED", "DETAIL"];
        output::list(&page, json, header, |run| {
            [
                run.id.to_string(),
                run.workflow.to_string(),
                or_blank(&run.workflow_id),
                run.status.to_string(),
                run.started_at.to_string(),
                describe::detail(run).unwrap_or_default(),
            ]
        });
        Ok(())
    }
}

async fn count(client: &Client, query: &[(&str, Option<&str>)], json: bool) -> anyhow::Result<()> {
    let mut counts = BTreeMap::<_, u64>::new();
    let mut pages = client.pages::<lists::Runs>(&["runs"], query);
    while let Some(page) = pages.next().await? {
        for run in page.value.runs {
            let code = run.error.map(|error| error.code.to_string());
            *counts.entry((run.workflow.into_owned(), run.status.to_string(), code)).or_default() += 1;
        }
    }
    if json {
        let counts = counts.into_iter().map(|((workflow, status, code), runs)| {
            json!({ "workflow": workflow, "status": status, "errorCode": code, "runs": runs })
        });
        output::json(&json!({ "counts": Vec::from_iter(counts) }).to_string());
    } else if counts.is_empty() {
        output::note("There are none.");
    } else {
        let rows = counts
            .into_iter()
            .map(|((workflow, status, code), runs)| [workflow, status, or_blank(&code), runs.to_string()]);
        output::table(["WORKFLOW", "STATUS", "ERROR", "RUNS"], rows);
    }
    Ok(())
}
