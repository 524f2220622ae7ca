//! The routes that read workflows and change their controls.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::header::HOST;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use stepwell_model::messages::{Action, Deployed, WorkflowChange};
use stepwell_model::{IdempotencyRecord, Name, Refusal, Role};
use stepwell_views::WorkflowView;
use stepwell_views::lists;

use super::webhooks;
use crate::Ingress;
use crate::http::request::api_request::ApiRequest;
use crate::http::request::auth::Caller;
use crate::http::request::input::{IngressState, Segment};
use crate::http::response::error::ApiResult;

/// Renders workflows for a caller, whose role and host determine the webhook URLs that are shown.
pub(crate) struct WorkflowPresenter {
    pub caller: Caller,
    /// The URL at which the caller reaches the ingress.
    url: String,
}

impl FromRequestParts<Arc<Ingress>> for WorkflowPresenter {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, ingress: &Arc<Ingress>) -> Result<Self, Infallible> {
        let host =
            || format!("http://{}", parts.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or("localhost"));
        let url = ingress.public_url.clone().unwrap_or_else(host);
        Ok(Self { caller: Caller::from_request_parts(parts, ingress).await?, url })
    }
}

impl WorkflowPresenter {
    pub fn view<'a>(&self, workflow: &'a Deployed) -> WorkflowView<'a> {
        // Viewers do not see the webhook URL, because anyone who has it can start runs.
        let token = if self.caller.key.role >= Role::Operator { workflow.controls.webhook_token } else { None };
        let path = |token| webhooks::path(&self.caller.tenant.organization, &workflow.draft.definition.name, token);
        WorkflowView::of(workflow, token.map(|token| self.url.clone() + &path(token)))
    }

    pub async fn show(&self, name: &str) -> ApiResult {
        Ok(Json(self.view(&self.caller.tenant.workflow(name).await?)).into_response())
    }

    pub async fn list(&self, includes: impl Fn(&Name) -> bool) -> ApiResult {
        let all = self.caller.tenant.workflows().await?;
        let views =
            all.iter().filter(|workflow| includes(&workflow.draft.definition.name)).map(|workflow| self.view(workflow));
        Ok(Json(lists::Workflows { workflows: views.collect() }).into_response())
    }
}

pub(crate) async fn list(presenter: WorkflowPresenter) -> ApiResult {
    presenter.list(|_| true).await
}

pub(crate) async fn get(presenter: WorkflowPresenter, Segment(name): Segment) -> ApiResult {
    presenter.show(&name).await
}

pub(crate) async fn set_paused<const PAUSED: bool>(
    State(ingress): IngressState,
    presenter: WorkflowPresenter,
    Segment(name): Segment,
    request: ApiRequest,
) -> ApiResult {
    change_workflow(&ingress, &request, &name, WorkflowChange::SetPaused(PAUSED)).await?;
    presenter.show(&name).await
}

pub(crate) async fn set_off<const OFF: bool>(
    State(ingress): IngressState,
    presenter: WorkflowPresenter,
    Segment(name): Segment,
    request: ApiRequest,
) -> ApiResult {
    change_workflow(&ingress, &request, &name, WorkflowChange::SetOff(OFF)).await?;
    presenter.show(&name).await
}

pub(crate) async fn replace_webhook_url(
    State(ingress): IngressState,
    presenter: WorkflowPresenter,
    Segment(name): Segment,
    request: ApiRequest,
) -> ApiResult {
    change_workflow(&ingress, &request, &name, WorkflowChange::ReplaceWebhookUrl).await?;
    presenter.show(&name).await
}

pub(crate) async fn change_workflow(
    ingress: &Ingress,
    request: &ApiRequest,
    name: &str,
    change: WorkflowChange,
) -> Result<IdempotencyRecord, Refusal> {
    Ok(ingress
        .submit(&request.caller.tenant, request.action_request(Action::Workflow { workflow: name.into(), change }))
        .await?
        .idempotency_record)
}
