//! Actions on runs, tested on a workflow that follows a plan in its input.

mod crashes;
mod effects;
mod resets;
mod restores;
mod stopping;
mod upgrades;

use std::collections::HashMap;

use futures_util::future;
use serde_json::{Value, json};
use stepwell_testbed::{Api, Dev, Ledger, Received, Signal, until};

use crate::checks::{side_by_side, text};
use crate::{dev, pluck};

pub fn id_of(object: &Value) -> String {
    object["id"].as_str().unwrap_or_else(|| panic!("{object} has no id")).to_owned()
}

pub fn body(request: &Received) -> Value {
    serde_json::from_slice(&request.body).unwrap()
}

/// Starts a run and returns its id. `body` holds the input and the start options.
pub async fn start(api: &Api, workflow: &str, body: Value) -> String {
    id_of(&api.post_json(&format!("/v1/workflows/{workflow}/runs"), body).await.1)
}

/// Performs the action and returns the run. For a rerun or a reset, it returns the new run.
pub async fn act(api: &Api, id: &str, action: &str) -> Value {
    act_with(api, id, action, json!({})).await
}

async fn act_with(api: &Api, id: &str, action: &str, body: Value) -> Value {
    let (status, run) = api.post_json(&format!("/v1/runs/{id}/{action}"), body).await;
    assert!(matches!(status, 200 | 202), "{action} gave {status}: {run}");
    run
}

async fn dev_with_plan_workflow(arguments: &[&str]) -> Dev {
    let dev = dev(arguments).await;
    dev.api.deploy(&[("control.ts", include_str!("control.ts"))]).await;
    dev
}

/// A run of the workflow `plan`, with a ledger of its own.
struct Plan<'a> {
    api: &'a Api,
    ledger: Ledger,
    id: String,
}

impl<'a> Plan<'a> {
    async fn start(api: &'a Api, steps: Value) -> Self {
        Self::start_with(api, steps, json!({})).await
    }

    async fn start_with(api: &'a Api, steps: Value, mut options: Value) -> Self {
        let ledger = Ledger::start().await;
        options["input"]["url"] = json!(ledger.url);
        options["input"]["steps"] = steps;
        Self { api, ledger, id: start(api, "plan", options).await }
    }

    async fn act(&self, action: &str) -> Value {
        act(self.api, &self.id, action).await
    }

    /// Attempts the action, and returns the status and the error code of the response.
    async fn refusal(&self, action: &str, body: Value) -> Value {
        let (status, answer) = self.api.post_json(&format!("/v1/runs/{}/{action}", self.id), body).await;
        json!([status, answer["error"]["code"]])
    }

    /// Resets or reruns the run, and tracks the new run from here on. Returns the id of the old run.
    async fn reset_or_rerun(&mut self, action: &str, body: Value) -> String {
        let new = id_of(&act_with(self.api, &self.id, action, body).await);
        std::mem::replace(&mut self.id, new)
    }

    async fn run(&self) -> Value {
        self.api.get(&format!("/v1/runs/{}", self.id)).await
    }

    async fn reaches(&self, status: &str) -> Value {
        self.api.reaches(&self.id, status).await
    }

    async fn ends(&self, status: &str) -> Value {
        let run = self.api.ended(&self.id).await;
        assert_eq!(run["status"], status, "{run} after {:?}", self.ledger.counts());
        run
    }

    async fn steps(&self, fields: &[&str]) -> Value {
        pluck(&self.api.list(&self.id, "steps").await, fields)
    }

    async fn timeline(&self) -> Vec<Value> {
        self.api.list(&self.id, "timeline").await
    }

    async fn has_sent(&self, name: &str) {
        self.ledger.has_received(&format!("/{name}"), 1).await;
    }

    /// Asserts that the ledger has received exactly these requests, in any order. `names` is separated by spaces.
    #[track_caller]
    fn assert_sent(&self, names: &str) {
        let mut expected = HashMap::new();
        for name in names.split_whitespace() {
            *expected.entry(format!("/{name}")).or_default() += 1;
        }
        assert_eq!(self.ledger.counts(), expected);
    }

    fn bodies(&self, name: &str) -> Vec<Value> {
        self.ledger.received(&format!("/{name}")).iter().map(body).collect()
    }

    fn keys(&self, name: &str) -> Vec<String> {
        let requests = self.ledger.received(&format!("/{name}"));
        requests.iter().map(|request| request.header("idempotency-key").unwrap().to_owned()).collect()
    }
}

/// Takes a new run through a timer and a request. By the time it completes, the engine has done any work that was due
/// earlier, so a test can assert that something did not happen.
async fn settle(api: &Api) {
    Plan::start(api, json!([{ "name": "nap", "sleep": "300ms" }, { "name": "a" }])).await.ends("completed").await;
}
