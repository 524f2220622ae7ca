//! Exposes workflows as tools for agents.

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use stepwell_model::messages::{ActionRequest, Deployed};
use stepwell_model::time::Span;
use stepwell_model::{Code, Digest, Name, Origin, Refusal, StartOptions};

use crate::http::request::api_request::ApiRequest;
use crate::http::request::auth::Caller;
use crate::http::request::input::{
    IngressState, Parameters, Segment, WAIT_MAX, WaitParameter, check_label, parse_object, wait_until,
};
use crate::http::response::error::ApiResult;
use crate::http::runs::start;

/// The longest tool name that the APIs of language models accept.
const NAME_BYTES_MAX: usize = 64;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ToolsQuery {
    #[serde(default)]
    format: ToolFormat,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ToolFormat {
    #[default]
    Plain,
    OpenAi,
    Anthropic,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Tool {
    #[serde(rename_all = "camelCase")]
    Plain {
        name: String,
        description: String,
        input_schema: Value,
        workflow: Name,
        read_only: bool,
    },
    OpenAi {
        r#type: &'static str,
        function: Function,
    },
    Anthropic {
        name: String,
        description: String,
        input_schema: Value,
    },
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Function {
    name: String,
    description: String,
    parameters: Value,
}

/// Returns the workflow's name, or a substitute with a hash if models would refuse that name.
fn tool_name(workflow: &str) -> String {
    if workflow.len() <= NAME_BYTES_MAX && !workflow.contains('.') {
        return workflow.to_owned();
    }
    let hash = Digest::of(&[workflow.as_bytes()]).to_string();
    format!("{:.55}_{hash:.8}", workflow.replace('.', "_"))
}

/// Describes a workflow as a tool. Returns `None` if the workflow is unpublished or off, or if its input is not an
/// object, because a model can pass only an object.
fn tool(Deployed { published, controls, .. }: &Deployed, format: ToolFormat) -> Option<Tool> {
    if controls.off {
        return None;
    }
    let declared = &published.as_ref()?.version.definition;
    let mut input_schema: Value = match &declared.input_schema {
        Some(schema) => serde_json::from_str(schema.text()).ok()?,
        None => json!({}),
    };
    if *input_schema.as_object_mut()?.entry("type").or_insert("object".into()) != "object" {
        return None;
    }
    let name = tool_name(&declared.name);
    let workflow = declared.name.clone();
    let description =
        declared.description.as_deref().map_or_else(|| format!("Runs the workflow {workflow}"), str::to_owned);
    Some(match format {
        ToolFormat::Plain => Tool::Plain { name, description, input_schema, workflow, read_only: declared.read_only },
        ToolFormat::OpenAi => {
            Tool::OpenAi { r#type: "function", function: Function { name, description, parameters: input_schema } }
        }
        ToolFormat::Anthropic => Tool::Anthropic { name, description, input_schema },
    })
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Tools {
    tools: Vec<Tool>,
}

pub(crate) async fn list(
    Caller { tenant, .. }: Caller,
    Parameters(ToolsQuery { format }): Parameters<ToolsQuery>,
) -> ApiResult {
    let tools = tenant.workflows().await?.iter().filter_map(|workflow| tool(workflow, format)).collect();
    Ok(Json(Tools { tools }).into_response())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ToolCall<'a> {
    /// The arguments that the model chose.
    #[serde(borrow)]
    input: Option<&'a RawValue>,
    /// The agent's name. It is recorded in the run's `originRef`, together with `conversation`.
    agent: Option<Name>,
    conversation: Option<Name>,
}

pub(crate) async fn call(
    State(ingress): IngressState,
    Segment(name): Segment,
    Parameters(WaitParameter { wait }): Parameters<WaitParameter>,
    request: ApiRequest,
) -> ApiResult {
    let ToolCall { input, agent, conversation } = parse_object(&request.body)?;
    let Caller { tenant, key, .. } = &request.caller;
    check_label("agent", agent.as_deref())?;
    check_label("conversation", conversation.as_deref())?;
    let workflow = match tenant.workflow(&name).await {
        Err(refusal) if refusal.code == Code::WorkflowNotFound => {
            let mut names = tenant.workflows().await?.into_iter().map(|deployed| deployed.draft.definition.name);
            names.find(|workflow| tool_name(workflow) == name).ok_or_else(|| Refusal::no_such_workflow(&name))?
        }
        found => found?.draft.definition.name,
    };
    let mut options = StartOptions::default();
    options.input = input;
    // The key's owner is included, because the caller could claim any names.
    let conversation = conversation.map(|id| format!("/{id}")).unwrap_or_default();
    let by = format!("{}{conversation} ({})", agent.as_deref().unwrap_or("agent"), key.actor()).into();
    let action_request =
        ActionRequest { origin: Origin::Agent, by, ..start::start_request(&ingress, &request, &workflow, options)? };
    start::submit_and_respond(&ingress, request, action_request, wait_until(wait.as_deref(), Some(Span(WAIT_MAX)))?)
        .await
}
