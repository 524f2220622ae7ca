//! `stepwell approvals`, `approve` and `reject`

use anyhow::bail;
use clap::Args;
use serde_json::json;
use stepwell_model::{Code, FactId};

use crate::arguments::Paging;
use crate::client::{Client, Connection, Object, has_code};
use crate::output::{self, one_line};
use crate::words;

#[derive(Args)]
pub struct Approvals {
    /// Only those of this run, named by its id or its workflow id
    #[arg(long)]
    run: Option<String>,
    /// Those of test runs too
    #[arg(long)]
    include_test: bool,
    #[command(flatten)]
    paging: Paging,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
pub struct Decide {
    /// An approval's id, or the id or workflow id of a run that has exactly one open
    id: String,
    /// For the run's code and the record, in up to 1,000 bytes
    #[arg(long, value_name = "TEXT")]
    comment: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Approvals {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        let run = match &self.run {
            Some(run) => Some(client.run_id(run).await?),
            None => None,
        };
        let query = [
            &[("runId", run.as_deref()), ("includeTest", self.include_test.then_some("true"))],
            &self.paging.query()[..],
        ]
        .concat();
        let header = ["APPROVAL", "WORKFLOW", "WORKFLOW ID", "ASKED", "EXPIRES", "QUESTION", "DATA"];
        output::list(&client.get(&["approvals"], &query).await?, json, "approvals", header, |approval| {
            let [id, workflow, workflow_id, asked, expires] =
                ["id", "workflow", "workflowId", "requestedAt", "expiresAt"].map(|field| approval.text(field));
            let data = approval.json("data").unwrap_or_default().to_owned();
            [id, workflow, workflow_id, asked, expires, words::question(approval), data]
        })
    }
}

impl Decide {
    pub async fn execute(self, decision: &str, json: bool) -> anyhow::Result<()> {
        let (client, body) = (self.connection.client()?, json!({ "decision": decision, "comment": self.comment }));
        let answer = client.post(&["approvals", &find(&client, &self.id).await?], &body).await?;
        let approval = Object::parse(&answer)?;
        let (name, run) = (one_line(&approval.text("name")), approval.text("runId"));
        output::answer(&answer, json, format!("{name:?} of run {run} is {}", approval.text("status")));
        Ok(())
    }
}

/// The id of the approval that `name` means.
async fn find(client: &Client, name: &str) -> anyhow::Result<String> {
    if name.parse::<FactId>().is_ok() {
        match client.get(&["approvals", name], &[]).await {
            Err(error) if has_code(&error, Code::ApprovalNotFound) => {}
            found => return found.map(|_| name.to_owned()),
        }
    }
    let run = match client.run_id(name).await {
        Err(error) if has_code(&error, Code::RunNotFound) => {
            bail!("there is no approval, run or workflow id {name:?}\nSee: stepwell approvals")
        }
        run => run?,
    };
    match &client.open_approvals(&run).await?[..] {
        [only] => Ok(only.text("id")),
        [] => bail!("run {run} has no open approval\nSee: stepwell show {run}"),
        all => {
            bail!("run {run} has {} open approvals; name one by its id\nSee: stepwell approvals --run {run}", all.len())
        }
    }
}
