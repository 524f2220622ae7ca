//! A client of the HTTP API.

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::until;

#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub key: String,
    pub http: reqwest::Client,
}

impl Api {
    pub fn new(url: &str, key: &str) -> Self {
        let http =
            reqwest::Client::builder().no_proxy().tls_certs_only([]).build().expect("a plain client can be made");
        Self { url: url.to_owned(), key: key.to_owned(), http }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.key)
    }

    pub fn post(&self, path: &str) -> RequestBuilder {
        self.request(Method::POST, path)
    }

    /// Sends the request, and returns the status and the JSON body.
    pub async fn send(request: RequestBuilder) -> (u16, Value) {
        let response = request.send().await.expect("the API answers");
        (response.status().as_u16(), response.json().await.expect("the answer is JSON"))
    }

    pub async fn text(&self, path: &str) -> String {
        let response = self.request(Method::GET, path).send().await.expect("the API answers");
        let (status, text) = (response.status(), response.text().await.expect("the answer is whole"));
        assert!(status.is_success(), "GET {path} gave {status}: {text}");
        text
    }

    pub async fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.text(path).await).expect("the answer is JSON")
    }

    /// Sends a GET, and returns the status and the body even if the request is refused.
    pub async fn read(&self, path: &str) -> (u16, Value) {
        Self::send(self.request(Method::GET, path)).await
    }

    /// Sends a POST, and returns the status and the body even if the request is refused.
    pub async fn post_json(&self, path: &str, body: Value) -> (u16, Value) {
        Self::send(self.post(path).json(&body)).await
    }

    /// Sends a POST with an `Idempotency-Key`, and returns the status and the body even if the request is refused.
    pub async fn post_json_with_key(&self, path: &str, key: &str, body: Value) -> (u16, Value) {
        Self::send(self.post(path).header("Idempotency-Key", key).json(&body)).await
    }

    pub async fn deploy(&self, files: &[(&str, &str)]) {
        let files: serde_json::Map<_, _> = files.iter().map(|(name, text)| ((*name).to_owned(), json!(text))).collect();
        let (status, answer) = Self::send(self.post("/v1/deployments").json(&json!({ "files": files }))).await;
        assert_eq!(status, 200, "{answer}");
    }

    /// Starts a run, and returns its id.
    pub async fn start(&self, workflow: &str, input: Value) -> String {
        self.start_with(workflow, json!({ "input": input })).await
    }

    /// Works like [`Self::start`], but `options` is the whole body of the request.
    pub async fn start_with(&self, workflow: &str, options: Value) -> String {
        let (status, run) = self.post_json(&format!("/v1/workflows/{workflow}/runs"), options).await;
        assert_eq!(status, 202, "{run}");
        run["id"].as_str().expect("a run has an id").to_owned()
    }

    pub async fn signal(&self, id: &str, name: &str, body: Value) {
        let (status, answer) = self.post_json(&format!("/v1/runs/{id}/signals/{name}"), body).await;
        assert_eq!(status, 202, "{answer}");
    }

    /// Publishes an event, and returns the response, which has `runIds` and `woken`.
    pub async fn emit(&self, event: &str, body: Value) -> Value {
        let (status, answer) = self.post_json(&format!("/v1/events/{event}"), body).await;
        assert_eq!(status, 202, "{answer}");
        answer
    }

    /// Waits for the run, which must complete, and returns its output.
    pub async fn output(&self, id: &str) -> Value {
        let mut run = self.ended(id).await;
        assert_eq!(run["status"], "completed", "{run}");
        run["output"].take()
    }

    /// Waits until the run is suspended in `step`, and returns the run.
    pub async fn waits_in(&self, id: &str, step: &str) -> Value {
        let waiting = async || {
            let run = self.get(&format!("/v1/runs/{id}")).await;
            assert!(run["finishedAt"].is_null(), "it ended without waiting in {step}: {run}");
            (run["waitingStep"] == step).then_some(run)
        };
        until(&format!("run {id} waits in {step}"), waiting).await
    }

    /// Waits until the run has ended, and returns the run.
    pub async fn ended(&self, id: &str) -> Value {
        let ended = async || {
            Some(self.get(&format!("/v1/runs/{id}?wait=5s")).await).filter(|run| run["finishedAt"].is_string())
        };
        until(&format!("run {id} ends"), ended).await
    }

    pub async fn run(&self, workflow: &str, input: Value) -> Value {
        self.ended(&self.start(workflow, input).await).await
    }

    pub async fn reaches(&self, id: &str, status: &str) -> Value {
        let reached = async || Some(self.get(&format!("/v1/runs/{id}")).await).filter(|run| run["status"] == status);
        until(&format!("run {id} is {status}"), reached).await
    }

    /// Returns one of a run's lists: `steps`, `timeline`, `logs` or `egress`.
    pub async fn list(&self, id: &str, list: &str) -> Vec<Value> {
        let answer = self.get(&format!("/v1/runs/{id}/{list}")).await;
        let items = answer.as_object().and_then(|fields| fields.values().find_map(Value::as_array));
        items.expect("the answer has a list").clone()
    }

    /// Returns every run that matches the query, newest first.
    pub async fn runs(&self, query: &str) -> Vec<Value> {
        self.mapped_runs(query, |run| run).await
    }

    /// Works like [`Self::runs`], but passes each run through `extract`, for results that would not fit in memory
    /// whole.
    pub async fn mapped_runs<T>(&self, query: &str, extract: impl Fn(Value) -> T) -> Vec<T> {
        let mut runs = Vec::new();
        let mut cursor = String::new();
        loop {
            let mut page = self.get(&format!("/v1/runs?limit=1000&cursor={cursor}&{query}")).await;
            runs.extend(page["runs"].as_array_mut().expect("the answer has runs").drain(..).map(&extract));
            let Some(next) = page["nextCursor"].as_str() else { return runs };
            cursor = next.to_owned();
        }
    }

    /// Returns the value of one metric series, such as `stepwell_steps_total{outcome="failed"}`.
    pub async fn metric(&self, series: &str) -> Option<f64> {
        self.text("/metrics").await.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }
}
