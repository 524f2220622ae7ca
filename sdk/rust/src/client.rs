//! The client, which starts runs and acts on them.

use std::sync::Arc;
use std::time::Duration;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::connection::{Connection, RETRY_FOR, new_key, send};
use crate::{Approval, Error, Filter, Run, StartOptions, Target};

const WAIT: &[(&str, &str)] = &[("wait", "30s")];
const PAGE_LENGTH_MAX: usize = 1000;

/// A client of Stepwell's HTTP API. Clones share one connection pool.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Connection>);

impl Client {
    /// Creates a client for the engine at `url`, such as `http://127.0.0.1:7400`.
    pub fn new(url: &str, api_key: &str) -> Result<Self, Error> {
        Connection::new(url, api_key).map(Arc::new).map(Self)
    }

    /// Creates a client from the environment variables `STEPWELL_URL` and `STEPWELL_API_KEY`.
    pub fn from_env() -> Result<Self, Error> {
        let key = std::env::var("STEPWELL_API_KEY")
            .map_err(|_| Error::Invalid("set STEPWELL_API_KEY, as `eval $(stepwell env)` does".to_owned()))?;
        Self::new(std::env::var("STEPWELL_URL").as_deref().unwrap_or("http://127.0.0.1:7400"), &key)
    }

    /// Starts a run and returns it once the engine has accepted it, or fails with [`Error::AlreadyStarted`].
    pub async fn start(&self, workflow: &str, input: &impl Serialize, options: StartOptions) -> Result<Run, Error> {
        self.send_start(workflow, input, options, &[]).await
    }

    /// Starts a run, waits for it and returns its output. Fails with [`Error::RunFailed`] if the run does not complete.
    pub async fn run<T: DeserializeOwned>(
        &self,
        workflow: &str,
        input: &impl Serialize,
        options: StartOptions,
    ) -> Result<T, Error> {
        let run = self.send_start(workflow, input, options, WAIT).await?;
        if run.status == "completed" { run.output() } else { self.wait(&run).await?.output() }
    }

    /// Returns the run's current state.
    pub async fn get(&self, run: impl Into<Target<'_>>) -> Result<Run, Error> {
        send(self.0.request(&run.into().path(&[]), None)?, RETRY_FOR).await
    }

    /// Waits for the run to end, and returns it. The wait follows retries and continuations to the last run.
    pub async fn wait(&self, run: impl Into<Target<'_>>) -> Result<Run, Error> {
        let mut request = self.0.request(&run.into().path(&[]), None)?;
        loop {
            let seen: Run = send(request.query(WAIT), RETRY_FOR).await?;
            if seen.finished_at.is_none() {
                // A busy engine responds without waiting, so the client pauses before it asks again.
                tokio::time::sleep(Duration::from_millis(100)).await;
            } else if seen.status == "completed" || seen.next_run_id.is_none() {
                return Ok(seen);
            }
            request = self.0.request(&["runs", &seen.next_run_id.unwrap_or(seen.id)], None)?;
        }
    }

    /// Sends a signal to the run, and returns once the signal is in the run's inbox.
    pub async fn signal<'a>(
        &self,
        run: impl Into<Target<'a>>,
        name: &'a str,
        body: &impl Serialize,
    ) -> Result<(), Error> {
        self.post(&run.into().path(&["signals", name]), body).await.map(|IgnoredAny| ())
    }

    /// Requests cancellation of the run. The run's code can catch the cancellation and clean up.
    pub async fn cancel(&self, run: impl Into<Target<'_>>, reason: Option<&str>) -> Result<Run, Error> {
        self.post(&run.into().path(&["cancel"]), &json!({ "reason": reason })).await
    }

    /// Returns up to `limit` runs that match the filter, newest first and without their outputs.
    pub async fn list_runs(&self, filter: Filter<'_>, limit: usize) -> Result<Vec<Run>, Error> {
        self.pages("runs", &filter, limit).await
    }

    /// Returns the open approvals of one run, or of all runs if `run_id` is `None`.
    pub async fn approvals(&self, run_id: Option<&str>) -> Result<Vec<Approval>, Error> {
        self.pages("approvals", &[("runId", run_id)], usize::MAX).await
    }

    /// Approves an open approval, and returns it.
    pub async fn approve(&self, approval_id: &str, comment: Option<&str>) -> Result<Approval, Error> {
        self.post(&["approvals", approval_id], &json!({ "decision": "approved", "comment": comment })).await
    }

    /// Rejects an open approval, and returns it.
    pub async fn reject(&self, approval_id: &str, comment: Option<&str>) -> Result<Approval, Error> {
        self.post(&["approvals", approval_id], &json!({ "decision": "rejected", "comment": comment })).await
    }

    async fn send_start(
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
        send(self.0.request(&["workflows", workflow, "runs"], Some(body))?.query(query), RETRY_FOR).await
    }

    /// Sends a POST with an idempotency key, so that it takes effect only once even if it is retried.
    async fn post<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T, Error> {
        let request = self.0.request(path, Some(serde_json::to_string(body)?))?;
        send(request.header("idempotency-key", new_key()), RETRY_FOR).await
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
        let mut items = Vec::new();
        let mut cursor = Some(String::new());
        while items.len() < limit {
            let Some(from) = cursor else { break };
            let paging = [("cursor", from), ("limit", PAGE_LENGTH_MAX.min(limit - items.len()).to_string())];
            let page: Page<T> = send(self.0.request(&[name], None)?.query(filter).query(&paging), RETRY_FOR).await?;
            items.extend(page.items);
            cursor = page.next_cursor;
        }
        Ok(items)
    }
}
