//! A workflow and its triggers as the API shows them.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stepwell_model::messages::Deployed;
use stepwell_model::time::Span;
use stepwell_model::{
    ANY_WORKFLOW, Check, Concurrency, Definition, Listening, Rate, Template, Timestamp, Topic, TriggerRule, Webhook,
    label,
};

use crate::RuleView;
use crate::json::none_if_invalid;

/// A deployed workflow. Its triggers and options come from the published version, or from the draft if no version is
/// published.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Workflow")]
pub struct WorkflowView<'a> {
    pub name: Cow<'a, str>,
    pub description: Option<Cow<'a, str>>,
    pub kind: Cow<'a, str>,
    pub status: Cow<'a, str>,
    pub version: Option<Cow<'a, str>>,
    pub published_at: Option<Timestamp>,
    pub draft_version: Cow<'a, str>,
    pub triggers: Vec<TriggerView<'a>>,
    pub webhook_url: Option<String>,
    pub listening: Option<Listening>,
    #[serde(default, deserialize_with = "none_if_invalid")]
    pub input_schema: Option<Value>,
    pub read_only: bool,
    #[serde(default, deserialize_with = "none_if_invalid")]
    pub workflow_id: Option<Cow<'a, Template>>,
    #[serde(default, deserialize_with = "none_if_invalid")]
    pub concurrency: Option<Cow<'a, Concurrency>>,
    #[serde(default, deserialize_with = "none_if_invalid")]
    pub throttle: Option<Cow<'a, Rate<Template>>>,
}

impl<'a> WorkflowView<'a> {
    pub fn is_draft_published(&self) -> bool {
        self.version.as_ref() == Some(&self.draft_version)
    }

    pub fn of(Deployed { published, draft, paused, controls }: &'a Deployed, webhook_url: Option<String>) -> Self {
        let definition = &published.as_ref().map_or(draft, |published| &published.version).definition;
        let schedules = definition
            .schedules
            .iter()
            .map(|rule| TriggerView { schedule: Some(rule.into()), ..TriggerView::default() });
        let status = if controls.off || published.is_none() {
            "off"
        } else if *paused {
            "paused"
        } else {
            "live"
        };
        let has_webhook = definition.webhook.is_some() || draft.definition.webhook.is_some();
        Self {
            name: Cow::Borrowed(&definition.name),
            description: definition.description.as_deref().map(Cow::Borrowed),
            kind: if definition.is_flow { "flow" } else { "code" }.into(),
            status: status.into(),
            version: published.as_ref().map(|published| published.version.id.as_str().into()),
            published_at: published.as_ref().map(|published| published.at),
            draft_version: Cow::Borrowed(&draft.id),
            triggers: definition
                .triggers
                .iter()
                .map(|rule| TriggerView::of(definition, rule))
                .chain(schedules)
                .collect(),
            webhook_url: if has_webhook { webhook_url } else { None },
            listening: controls.listening,
            input_schema: definition.input_schema.as_ref().and_then(|schema| serde_json::from_str(schema.text()).ok()),
            read_only: definition.read_only,
            workflow_id: definition.workflow_id.as_ref().map(Cow::Borrowed),
            concurrency: definition.concurrency.as_ref().map(Cow::Borrowed),
            throttle: definition.throttle.as_ref().map(Cow::Borrowed),
        }
    }
}

/// A trigger as it is declared. It has `event`, `webhook`, `error`, `runFinished`, or the fields of a schedule.
#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Trigger")]
pub struct TriggerView<'a> {
    pub event: Option<Cow<'a, str>>,
    pub webhook: Option<WebhookView<'a>>,
    pub error: Option<WatchedWorkflow<'a>>,
    pub run_finished: Option<WatchedWorkflow<'a>>,
    #[serde(rename = "if")]
    pub filter: Option<Cow<'a, str>>,
    pub signal: Option<Cow<'a, str>>,
    pub start: Option<bool>,
    #[serde(flatten)]
    pub schedule: Option<RuleView<'a>>,
}

impl<'a> TriggerView<'a> {
    fn of(definition: &'a Definition, TriggerRule { event, signal, start, filter }: &'a TriggerRule) -> Self {
        let mut view = Self {
            filter: filter.as_ref().map(Check::text).map(Cow::Borrowed),
            signal: signal.as_deref().map(Cow::Borrowed),
            start: signal.is_some().then_some(*start),
            ..Self::default()
        };
        match Topic::of(event) {
            Topic::Event(name) => view.event = Some(name.into()),
            Topic::Webhook(_) => view.webhook = definition.webhook.as_ref().map(WebhookView::from),
            Topic::Error(workflow) => view.error = Some(WatchedWorkflow::of(workflow)),
            Topic::RunFinished(workflow) => view.run_finished = Some(WatchedWorkflow::of(workflow)),
        }
        view
    }
}

/// The name of the workflow whose runs a trigger watches, or `{}` for every workflow.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum WatchedWorkflow<'a> {
    Named(Cow<'a, str>),
    Any {},
}

impl<'a> WatchedWorkflow<'a> {
    fn of(workflow: &'a str) -> Self {
        if workflow == ANY_WORKFLOW { Self::Any {} } else { Self::Named(workflow.into()) }
    }
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Webhook")]
pub struct WebhookView<'a> {
    pub signature: Option<SignatureView<'a>>,
    pub wait: Option<Span>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Signature")]
pub struct SignatureView<'a> {
    pub scheme: String,
    /// The name of the secret that holds the signing key.
    pub secret: Cow<'a, str>,
}

impl<'a> From<&'a Webhook> for WebhookView<'a> {
    fn from(Webhook { signature, wait }: &'a Webhook) -> Self {
        let signature = signature.as_ref().map(|signature| SignatureView {
            scheme: label(signature.scheme),
            secret: Cow::Borrowed(&signature.secret),
        });
        Self { signature, wait: *wait }
    }
}
