//! Starting runs, and acting on them.

use std::sync::Arc;
use std::time::Duration;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::connection::{Connection, PATIENCE, new_key, send};
use crate::{Approval, Error, Filter, Run, StartOptions, Target};

const WAIT: &[(&str, &str)] = &[("wait", "30s")];
const PAGE_LENGTH_MAX: usize = 1000;

/// Clones share their connections.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Connection>);

impl Client {
    pub fn new(url: &str, api_key: &str) -> Result<Self, Error> {
        Connection::new(url, api_key).map(Arc::new).map(Self)
    }

    /// From `STEPWELL_URL` and `STEPWELL_API_KEY`.
    pub fn from_env() -> Result<Self, Error> {
        let key = std::env::var("STEPWELL_API_KEY")
            .map_err(|_| Error::Invalid("set STEPWELL_API_KEY, as `eval $(stepwell env)` does".to_owned()))?;
        Self::new(std::env::var("STEPWELL_URL").as_deref().unwrap_or("http://127.0.0.1:7400"), &key)
    }

    /// Gives the run once it is accepted, or [`Error::AlreadyStarted`].
    pub async fn start(&self, workflow: &str, input: &impl Serialize, options: StartOptions) -> Result<Run, Error> {
        self.begin(workflow, input, options, &[]).await
    }

    /// Starts a run and gives its output, or [`Error::RunFailed`].
    pub async fn run<T: DeserializeOwned>(
        &self,
        workflow: &str,
        input: &impl Serialize,
        options: StartOptions,
    ) -> Result<T, Error> {
        let run = self.begin(workflow, input, options, WAIT).await?;
        if run.status == "completed" { run.output() } else { self.wait(&run).await?.output() }
    }

    pub async fn get(&self, run: impl Into<Target<'_>>) -> Result<Run, Error> {
        send(self.0.request(&run.into().path(&[]), None)?, PATIENCE).await
    }

    /// Gives the run at its end, after any retries and continuations.
    pub async fn wait(&self, run: impl Into<Target<'_>>) -> Result<Run, Error> {
        let mut request = self.0.request(&run.into().path(&[]), None)?;
        loop {
            let seen: Run = send(request.query(WAIT), PATIENCE).await?;
            if seen.finished_at.is_none() {
                // A busy engine answers without waiting.
                tokio::time::sleep(Duration::from_millis(100)).await;
            } else if seen.status == "completed" || seen.next_run_id.is_none() {
                return Ok(seen);
            }
            request = self.0.request(&["runs", &seen.next_run_id.unwrap_or(seen.id)], None)?;
        }
    }

    pub async fn signal<'a>(
        &self,
        run: impl Into<Target<'a>>,
        name: &'a str,
        body: &impl Serialize,
    ) -> Result<(), Error> {
        self.act(&run.into().path(&["signals", name]), body).await.map(|IgnoredAny| ())
    }

    /// Asks the run's code to stop.
    pub async fn cancel(&self, run: impl Into<Target<'_>>, reason: Option<&str>) -> Result<Run, Error> {
        self.act(&run.into().path(&["cancel"]), &json!({ "reason": reason })).await
    }

    /// Newest first, and without their outputs.
    pub async fn list_runs(&self, filter: Filter<'_>, limit: usize) -> Result<Vec<Run>, Error> {
        self.pages("runs", &filter, limit).await
    }

    /// The open ones of a run, or of all runs.
    pub async fn approvals(&self, run_id: Option<&str>) -> Result<Vec<Approval>, Error> {
        self.pages("approvals", &[("runId", run_id)], usize::MAX).await
    }

    pub async fn approve(&self, approval_id: &str, comment: Option<&str>) -> Result<Approval, Error> {
        self.act(&["approvals", approval_id], &json!({ "decision": "approved", "comment": comment })).await
    }

    pub async fn reject(&self, approval_id: &str, comment: Option<&str>) -> Result<Approval, Error> {
        self.act(&["approvals", approval_id], &json!({ "decision": "rejected", "comment": comment })).await
    }

    async fn begin(
        &self,
        workflow: &str,
        input: &impl Serialize,
        mut options: StartOptions,
        query: &[(&str, &str)],
    ) -> Result<Run, Error> {
        #[derive(Serialize)]
        struct Start<Input> {
            input: Input,
            #[serde(flatten)]
            options: StartOptions,
        }
        options.idempotency_key.get_or_insert_with(new_key);
        let body = serde_json::to_string(&Start { input, options })?;
        send(self.0.request(&["workflows", workflow, "runs"], Some(body))?.query(query), PATIENCE).await
    }

    /// Once, however often it is sent.
    async fn act<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T, Error> {
        let request = self.0.request(path, Some(serde_json::to_string(body)?))?;
        send(request.header("idempotency-key", new_key()), PATIENCE).await
    }

    async fn pages<T: DeserializeOwned>(
        &self,
        name: &str,
        filter: &impl Serialize,
        limit: usize,
    ) -> Result<Vec<T>, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Page<T> {
            #[serde(alias = "runs", alias = "approvals")]
            items: Vec<T>,
            next_cursor: Option<String>,
        }
        let (mut items, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(from) = cursor.filter(|_| items.len() < limit) {
            let paging = [("cursor", from), ("limit", PAGE_LENGTH_MAX.min(limit - items.len()).to_string())];
            let page: Page<T> = send(self.0.request(&[name], None)?.query(filter).query(&paging), PATIENCE).await?;
            items.extend(page.items);
            cursor = page.next_cursor;
        }
        Ok(items)
    }
}
