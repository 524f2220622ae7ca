//! Workflows as tools for agents.

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use stepwell_model::action::Act;
use stepwell_model::time::Span;
use stepwell_model::{Code, Deployed, Digest, Name, Origin, Refusal, StartOptions};

use crate::http::request::auth::Caller;
use crate::http::request::input::{
    Parameters, Segment, Shared, WAIT_MAX, WaitParameter, check_label, parse_object, wait_until,
};
use crate::http::request::posted::Posted;
use crate::http::response::error::Answer;
use crate::http::runs::start;

/// The most that the models' APIs take.
const NAME_BYTES_MAX: usize = 64;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Wanted {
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

/// The workflow's own, unless models would refuse that.
fn tool_name(workflow: &str) -> String {
    if workflow.len() <= NAME_BYTES_MAX && !workflow.contains('.') {
        return workflow.to_owned();
    }
    let hash = Digest::of(&[workflow.as_bytes()]).to_string();
    format!("{:.55}_{hash:.8}", workflow.replace('.', "_"))
}

/// A model can give only an object, so a workflow that wants something else is no tool.
fn tool(Deployed { published, controls, .. }: &Deployed, format: ToolFormat) -> Option<Tool> {
    let declared = &published.as_ref().filter(|_| !controls.off)?.version.definition;
    let mut input_schema =
        declared.input_schema.as_ref().map_or(Some(json!({})), |it| serde_json::from_str(it.text()).ok())?;
    if *input_schema.as_object_mut()?.entry("type").or_insert("object".into()) != "object" {
        return None;
    }
    let (name, workflow) = (tool_name(&declared.name), declared.name.clone());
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

pub(crate) async fn list(Caller { tenant, .. }: Caller, Parameters(Wanted { format }): Parameters<Wanted>) -> Answer {
    let tools = tenant.workflows().await?.iter().filter_map(|workflow| tool(workflow, format)).collect();
    Ok(Json(Tools { tools }).into_response())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ToolCall<'a> {
    /// The model's arguments.
    #[serde(borrow)]
    input: Option<&'a RawValue>,
    /// With `conversation`, it goes into the run's `originRef`.
    agent: Option<Name>,
    conversation: Option<Name>,
}

pub(crate) async fn call(
    State(ingress): Shared,
    Segment(name): Segment,
    Parameters(WaitParameter { wait }): Parameters<WaitParameter>,
    posted: Posted,
) -> Answer {
    let (ToolCall { input, agent, conversation }, Caller { tenant, key, .. }) =
        (parse_object(&posted.body)?, &posted.caller);
    check_label("agent", agent.as_deref())?;
    check_label("conversation", conversation.as_deref())?;
    let workflow = match tenant.workflow(&name).await {
        Err(refusal) if refusal.code == Code::WorkflowNotFound => {
            let mut names = tenant.workflows().await?.into_iter().map(|it| it.draft.definition.name);
            names.find(|workflow| tool_name(workflow) == name).ok_or_else(|| Refusal::no_such_workflow(&name))?
        }
        found => found?.draft.definition.name,
    };
    let mut options = StartOptions::default();
    options.input = input;
    // With the key's owner, since the caller could give any names.
    let conversation = conversation.map(|id| format!("/{id}")).unwrap_or_default();
    let by = format!("{}{conversation} ({})", agent.as_deref().unwrap_or("agent"), key.actor()).into();
    let act = Act { origin: Origin::Agent, by, ..start::starting(&ingress, &posted, &workflow, options)? };
    start::begin(&ingress, posted, act, wait_until(wait.as_deref(), Some(Span(WAIT_MAX)))?).await
}
