//! Reaching a run by its id, or by its workflow id.

use serde::Serialize;
use stepwell_model::{Code, RunId};

use super::{Client, Failure, Object, Query, fits_a_path, has_code};

impl Client {
    pub async fn run(&self, name: &str) -> anyhow::Result<Object> {
        Object::parse(&self.get_of_run(name, &[], &[]).await?)
    }

    /// For several requests that must all mean one run, even if its chain moves on.
    pub async fn run_id(&self, name: &str) -> anyhow::Result<String> {
        Ok(self.run(name).await?.text("id"))
    }

    /// Oldest first.
    pub async fn open_approvals(&self, run_id: &str) -> anyhow::Result<Vec<Object>> {
        let newest_first = self.get_all(&["approvals"], &[("runId", Some(run_id))], "approvals").await?;
        Ok(newest_first.into_iter().rev().collect())
    }

    pub async fn get_of_run(&self, name: &str, route: &[&str], query: &Query<'_>) -> anyhow::Result<String> {
        self.at_run(name, route, async |path| self.get(path, query).await).await
    }

    pub async fn post_to_run(&self, name: &str, route: &[&str], body: &impl Serialize) -> anyhow::Result<String> {
        self.at_run(name, route, async |path| self.post(path, body).await).await
    }

    /// Gives `send` the path of the run's `route`. A name in the shape of a run's id is tried as that first.
    pub async fn at_run(
        &self,
        name: &str,
        route: &[&str],
        send: impl AsyncFn(&[&str]) -> anyhow::Result<String>,
    ) -> anyhow::Result<String> {
        let try_at = async |kind: &str, id: &str| match send(&[&[kind, id], route].concat()).await {
            Err(error) if has_code(&error, Code::RunNotFound) => Ok(None),
            result => result.map(Some),
        };
        let mut answer = None;
        if name.parse::<RunId>().is_ok() {
            answer = try_at("runs", name).await?;
        }
        if answer.is_none() && fits_a_path(name) {
            answer = try_at("workflow-ids", name).await?;
        } else if answer.is_none()
            && let Some(id) = self.search_for_latest(name).await?
        {
            answer = try_at("runs", &id).await?;
        }
        Ok(answer.ok_or_else(|| Failure::no_such_run(name))?)
    }

    /// For a workflow id that no path can hold.
    async fn search_for_latest(&self, workflow_id: &str) -> anyhow::Result<Option<String>> {
        // An empty filter would match every run.
        if workflow_id.is_empty() {
            return Ok(None);
        }
        let mut cursor = None;
        loop {
            let query = [("workflowId", Some(workflow_id)), ("limit", Some("1")), ("cursor", cursor.as_deref())];
            let page = Object::parse(&self.get(&["runs"], &query).await?)?;
            let latest = page.list("runs").first().map(|run| run.text("id"));
            cursor = page.optional("nextCursor");
            if latest.is_some() || cursor.is_none() {
                return Ok(latest);
            }
        }
    }
}
