//! The MCP tools, and the API request that each tool makes.

use std::sync::LazyLock;

use axum::http::{Method, Request};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rmcp::model::ToolAnnotations;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stepwell_model::{RunId, parse_options};

type RequestResult = Result<Request<String>, String>;

pub(crate) struct Tool {
    pub definition: rmcp::model::Tool,
    pub request: fn(Value) -> RequestResult,
}

trait Arguments: DeserializeOwned + JsonSchema {
    fn request(self) -> RequestResult;
}

pub(crate) static ALL: LazyLock<[Tool; 7]> = LazyLock::new(|| {
    let read_only = || ToolAnnotations::new().read_only(true);
    let has_side_effects = || ToolAnnotations::new().read_only(false);
    [
        tool::<ListWorkflows>("list_workflows", read_only()),
        tool::<RunWorkflow>("run_workflow", has_side_effects()),
        tool::<ListRuns>("list_runs", read_only()),
        tool::<GetRun>("get_run", read_only()),
        tool::<GetSteps>("get_steps", read_only()),
        tool::<SignalRun>("signal_run", has_side_effects()),
        tool::<CancelRun>("cancel_run", has_side_effects()),
    ]
});

/// Defines a tool from the type of its arguments. The type's doc comment becomes the tool's description.
fn tool<T: Arguments>(name: &'static str, annotations: ToolAnnotations) -> Tool {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = std::mem::take(settings.into_generator().into_root_schema_for::<T>().ensure_object());
    schema.remove("title");
    schema.entry("properties").or_insert(json!({}));
    let description = schema.remove("description").and_then(|text| text.as_str().map(str::to_owned));
    let definition = rmcp::model::Tool::new(name, description.unwrap_or_default(), schema).annotate(annotations);
    Tool { definition, request: |arguments| parse_options::<T>(&arguments.to_string())?.request() }
}

fn escaped(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

fn segment(text: &str) -> Result<String, String> {
    // URLs resolve dots, even escaped dots, so these segments would lead to another route.
    if matches!(text, "" | "." | "..") { Err(format!("{text:?} is not a name")) } else { Ok(escaped(text)) }
}

/// Builds an API request, which is a POST if it has a body and a GET otherwise.
fn request(path: &str, query: &[(&str, Option<&str>)], body: Option<Value>) -> RequestResult {
    let parameters = query.iter().filter_map(|(name, value)| Some(format!("{name}={}", escaped((*value)?))));
    let request = Request::builder()
        .method(if body.is_some() { Method::POST } else { Method::GET })
        .uri(format!("/v1/{path}?{}", Vec::from_iter(parameters).join("&")))
        .header(crate::ORIGIN_HEADER, "1");
    request.body(body.map(|json| json.to_string()).unwrap_or_default()).map_err(|error| error.to_string())
}

/// Lists the workflows that can be run, each with what it does and the JSON Schema of its input.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ListWorkflows {}

impl Arguments for ListWorkflows {
    fn request(self) -> RequestResult {
        request("tools", &[], None)
    }
}

/// Starts a run of a workflow and waits for it. Returns the run, with its output or error if it has ended.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct RunWorkflow {
    /// The name of the workflow.
    workflow: String,
    /// The run's input, which must match the workflow's inputSchema.
    input: Option<Value>,
    /// A business id such as "refund-1042". While an open run has this id, no other run can start with it.
    workflow_id: Option<String>,
    /// A second call with the same key returns the first call's run.
    idempotency_key: Option<String>,
    /// How long to wait for the run to end, from "0s" to the default, "30s".
    wait: Option<String>,
}

impl Arguments for RunWorkflow {
    fn request(self) -> RequestResult {
        let body =
            json!({ "input": self.input, "workflowId": self.workflow_id, "idempotencyKey": self.idempotency_key });
        let path = format!("workflows/{}/runs", segment(&self.workflow)?);
        request(&path, &[("wait", self.wait.as_deref().or(Some("30s")))], Some(body))
    }
}

/// Lists runs, newest first.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ListRuns {
    /// Lists only runs of this workflow.
    workflow: Option<String>,
    /// Lists only runs with this business id.
    workflow_id: Option<String>,
    /// Lists only runs in this state: queued, running, held, worked, failed or cancelled.
    state: Option<String>,
    /// The maximum number of runs to return. The default is 20.
    limit: Option<u16>,
    /// The nextCursor of the previous response, to get the next page.
    cursor: Option<String>,
}

impl Arguments for ListRuns {
    fn request(self) -> RequestResult {
        let limit = Some(self.limit.unwrap_or(20).to_string());
        let query = [
            ("workflow", &self.workflow),
            ("workflowId", &self.workflow_id),
            ("state", &self.state),
            ("limit", &limit),
            ("cursor", &self.cursor),
        ];
        request("runs", &query.map(|(name, value)| (name, value.as_deref())), None)
    }
}

/// Returns a run: its status, what it waits for, and its output or error.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct GetRun {
    run_id: RunId,
    /// How long to wait for the run to end, up to "30s".
    wait: Option<String>,
}

impl Arguments for GetRun {
    fn request(self) -> RequestResult {
        request(&format!("runs/{}", self.run_id), &[("wait", self.wait.as_deref())], None)
    }
}

/// Lists a run's steps with their outputs and errors.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct GetSteps {
    run_id: RunId,
    /// The nextCursor of the previous response, to get the next page.
    cursor: Option<String>,
}

impl Arguments for GetSteps {
    fn request(self) -> RequestResult {
        request(&format!("runs/{}/steps", self.run_id), &[("cursor", self.cursor.as_deref())], None)
    }
}

/// Sends a signal to a run that has not ended.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct SignalRun {
    run_id: RunId,
    /// The signal's name.
    signal: String,
    /// The value that the run's code receives.
    body: Option<Value>,
}

impl Arguments for SignalRun {
    fn request(self) -> RequestResult {
        request(
            &format!("runs/{}/signals/{}", self.run_id, segment(&self.signal)?),
            &[],
            Some(self.body.unwrap_or_default()),
        )
    }
}

/// Asks a run to stop. The run cleans up, and undoes the steps that can be undone.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct CancelRun {
    run_id: RunId,
    /// The reason, for people who look at the run later.
    reason: Option<String>,
}

impl Arguments for CancelRun {
    fn request(self) -> RequestResult {
        request(&format!("runs/{}/cancel", self.run_id), &[], Some(json!({ "reason": self.reason })))
    }
}
