//! A workflow.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use stepwell_model::{
    ANY_WORKFLOW, Check, Concurrency, Definition, Deployed, Listening, Rate, Template, Timestamp, Topic, TriggerRule,
};

use crate::{RuleView, set_fields};

/// What it declares is that of the published version, if there is one.
#[serde_with::skip_serializing_none]
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Workflow")]
pub struct WorkflowView<'a> {
    name: &'a str,
    description: Option<&'a str>,
    kind: &'static str,
    status: &'static str,
    version: Option<&'a str>,
    published_at: Option<Timestamp>,
    draft_version: &'a str,
    triggers: Vec<Value>,
    webhook_url: Option<String>,
    listening: Option<Listening>,
    input_schema: Option<Value>,
    read_only: bool,
    workflow_id: Option<&'a Template>,
    concurrency: Option<&'a Concurrency>,
    throttle: Option<&'a Rate<Template>>,
}

impl<'a> WorkflowView<'a> {
    pub fn of(Deployed { published, draft, paused, controls }: &'a Deployed, webhook_url: Option<String>) -> Self {
        let declared = &published.as_ref().map_or(draft, |published| &published.version).definition;
        let schedules = declared.schedules.iter().map(|rule| json!(RuleView::from(rule)));
        Self {
            name: &declared.name,
            description: declared.description.as_deref(),
            kind: if declared.is_flow { "flow" } else { "code" },
            status: match (controls.off || published.is_none(), paused) {
                (true, _) => "off",
                (_, true) => "paused",
                _ => "live",
            },
            version: published.as_ref().map(|published| published.version.id.as_str()),
            published_at: published.as_ref().map(|published| published.at),
            draft_version: &draft.id,
            triggers: declared.triggers.iter().map(|rule| trigger(declared, rule)).chain(schedules).collect(),
            webhook_url: webhook_url.filter(|_| declared.webhook.is_some() || draft.definition.webhook.is_some()),
            listening: controls.listening,
            input_schema: declared.input_schema.as_ref().and_then(|schema| serde_json::from_str(schema.text()).ok()),
            read_only: declared.read_only,
            workflow_id: declared.workflow_id.as_ref(),
            concurrency: declared.concurrency.as_ref(),
            throttle: declared.throttle.as_ref(),
        }
    }
}

/// As it is declared.
fn trigger(declared: &Definition, TriggerRule { event, signal, start, filter }: &TriggerRule) -> Value {
    let mut view = match Topic::of(event).parts() {
        ("webhook", _) => json!({ "webhook": declared.webhook.as_ref().map(set_fields) }),
        (kind, ANY_WORKFLOW) => json!({ kind: {} }),
        (kind, name) => json!({ kind: name }),
    };
    filter.iter().map(Check::text).for_each(|filter| view["if"] = json!(filter));
    if let Some(signal) = signal {
        (view["signal"], view["start"]) = (json!(signal), json!(start));
    }
    view
}
