//! Reading workflows, and turning them on and off.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::header::HOST;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use stepwell_model::action::Action;
use stepwell_model::{Deployed, Name, Receipt, Refusal, Role, WorkflowOrder};
use stepwell_views::WorkflowView;
use stepwell_views::lists;

use super::webhooks;
use crate::Ingress;
use crate::http::request::auth::Caller;
use crate::http::request::input::{Segment, Shared};
use crate::http::request::posted::Posted;
use crate::http::response::error::Answer;

/// A caller who is shown workflows.
pub(crate) struct Audience {
    pub caller: Caller,
    /// Where it reaches the ingress.
    url: String,
}

impl FromRequestParts<Arc<Ingress>> for Audience {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, ingress: &Arc<Ingress>) -> Result<Self, Infallible> {
        let host =
            || format!("http://{}", parts.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or("localhost"));
        let url = ingress.public_url.clone().unwrap_or_else(host);
        Ok(Self { caller: Caller::from_request_parts(parts, ingress).await?, url })
    }
}

impl Audience {
    pub fn view<'a>(&self, workflow: &'a Deployed) -> WorkflowView<'a> {
        // Whoever has the URL can start runs.
        let token = workflow.controls.webhook_token.filter(|_| self.caller.key.role >= Role::Operator);
        let path = |token| webhooks::path(&self.caller.tenant.organization, &workflow.draft.definition.name, token);
        WorkflowView::of(workflow, token.map(|token| self.url.clone() + &path(token)))
    }

    pub async fn show(&self, name: &str) -> Answer {
        Ok(Json(self.view(&self.caller.tenant.workflow(name).await?)).into_response())
    }

    pub async fn list(&self, is_wanted: impl Fn(&Name) -> bool) -> Answer {
        let all = self.caller.tenant.workflows().await?;
        let views = all.iter().filter(|it| is_wanted(&it.draft.definition.name)).map(|it| self.view(it));
        Ok(Json(lists::Workflows { workflows: views.collect() }).into_response())
    }
}

pub(crate) async fn list(audience: Audience) -> Answer {
    audience.list(|_| true).await
}

pub(crate) async fn get(audience: Audience, Segment(name): Segment) -> Answer {
    audience.show(&name).await
}

pub(crate) async fn set_paused<const PAUSED: bool>(
    State(ingress): Shared,
    audience: Audience,
    Segment(name): Segment,
    posted: Posted,
) -> Answer {
    order(&ingress, &posted, &name, WorkflowOrder::SetPaused(PAUSED)).await?;
    audience.show(&name).await
}

pub(crate) async fn set_off<const OFF: bool>(
    State(ingress): Shared,
    audience: Audience,
    Segment(name): Segment,
    posted: Posted,
) -> Answer {
    order(&ingress, &posted, &name, WorkflowOrder::SetOff(OFF)).await?;
    audience.show(&name).await
}

pub(crate) async fn replace_webhook_url(
    State(ingress): Shared,
    audience: Audience,
    Segment(name): Segment,
    posted: Posted,
) -> Answer {
    order(&ingress, &posted, &name, WorkflowOrder::ReplaceWebhookUrl).await?;
    audience.show(&name).await
}

pub(crate) async fn order(
    ingress: &Ingress,
    posted: &Posted,
    name: &str,
    order: WorkflowOrder,
) -> Result<Receipt, Refusal> {
    Ok(ingress.submit(&posted.caller.tenant, posted.act(Action::Workflow(name.into(), order))).await?.receipt)
}
