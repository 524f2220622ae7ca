//! Requests that name a run by its id or by its workflow id.

use serde::Serialize;
use serde::de::DeserializeOwned;
use stepwell_model::{Code, RunId};
use stepwell_views::RunView;
use stepwell_views::approvals::ApprovalView;
use stepwell_views::lists::{Approvals, Runs};

use super::{ApiResponse, Client, Failure, Query, has_code, is_valid_segment};

impl Client {
    pub async fn run(&self, name: &str) -> anyhow::Result<ApiResponse<RunView<'static>>> {
        self.get_of_run(name, &[], &[]).await
    }

    /// Resolves a name to a run id, so that several requests refer to the same run even if its chain moves on.
    pub async fn run_id(&self, name: &str) -> anyhow::Result<String> {
        Ok(self.run(name).await?.id.to_string())
    }

    /// Returns the open approvals of a run, oldest first.
    pub async fn open_approvals(&self, run_id: &str) -> anyhow::Result<Vec<ApprovalView>> {
        let newest_first = self.get_all::<Approvals>(&["approvals"], &[("runId", Some(run_id))]).await?;
        Ok(newest_first.into_iter().rev().collect())
    }

    pub async fn get_of_run<T: DeserializeOwned>(
        &self,
        name: &str,
        route: &[&str],
        query: &Query<'_>,
    ) -> anyhow::Result<ApiResponse<T>> {
        self.with_run_path(name, route, async |path| self.get(path, query).await).await
    }

    pub async fn post_to_run<T: DeserializeOwned>(
        &self,
        name: &str,
        route: &[&str],
        body: &impl Serialize,
    ) -> anyhow::Result<ApiResponse<T>> {
        self.with_run_path(name, route, async |path| self.post(path, body).await).await
    }

    /// Calls `send` with the path of the run's `route`. A name that looks like a run id is tried as a run id first, and
    /// then as a workflow id.
    pub async fn with_run_path<T>(
        &self,
        name: &str,
        route: &[&str],
        send: impl AsyncFn(&[&str]) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let try_at = async |kind: &str, id: &str| match send(&[&[kind, id], route].concat()).await {
            Err(error) if has_code(&error, Code::RunNotFound) => Ok(None),
            result => result.map(Some),
        };
        let mut response = None;
        if name.parse::<RunId>().is_ok() {
            response = try_at("runs", name).await?;
        }
        if response.is_none() && is_valid_segment(name) {
            response = try_at("workflow-ids", name).await?;
        } else if response.is_none()
            && let Some(id) = self.search_for_latest(name).await?
        {
            response = try_at("runs", &id).await?;
        }
        Ok(response.ok_or_else(|| Failure::no_such_run(name))?)
    }

    /// Searches for the latest run of a workflow id that cannot be a path segment.
    async fn search_for_latest(&self, workflow_id: &str) -> anyhow::Result<Option<String>> {
        // An empty filter would match every run.
        if workflow_id.is_empty() {
            return Ok(None);
        }
        let query = [("workflowId", Some(workflow_id)), ("limit", Some("1"))];
        let mut pages = self.pages::<Runs>(&["runs"], &query);
        while let Some(page) = pages.next().await? {
            if let Some(latest) = page.runs.first() {
                return Ok(Some(latest.id.to_string()));
            }
        }
        Ok(None)
    }
}
