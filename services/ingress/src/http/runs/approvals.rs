//! Listing approvals, and deciding them. The scheduler knows which are open; the histories have the rest.

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use stepwell_model::action::{Action, Target};
use stepwell_model::command::GetApprovals;
use stepwell_model::{
    Answer as Reply, Arrival, Ask, Code, Decision, FactId, FactKind, MIB, Refusal, RunId, StepFact, Timestamp, label,
};
use stepwell_views::approvals::{ApprovalView, Choice, Choosable};
use stepwell_views::lists;
use stepwell_views::raw;

use crate::http::request::auth::Caller;
use crate::http::request::input::{Parameters, Segment, Shared, page_length, parse_object, remark};
use crate::http::request::posted::Posted;
use crate::http::response::error::Answer;
use crate::incoming::invalid;
use crate::reads::patiently;
use crate::{Ingress, Tenant};

/// A page ends with the approval whose data takes it past this.
const DATA_BYTES_PER_PAGE: usize = 16 * MIB;

fn not_found(id: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::ApprovalNotFound, format!("there is no approval {id}"))
}

/// One that is known to be open needs only the start of what follows it in the history.
async fn read(ingress: &Ingress, tenant: &Tenant, id: FactId, is_open: bool) -> Result<ApprovalView, Refusal> {
    let run = ingress.run(tenant, &Target::Run(id.run), None).await;
    let run = run.map_err(|refusal| if refusal.code == Code::RunNotFound { not_found(id) } else { refusal })?;
    let facts = match is_open {
        _ if id.place >= run.length => Vec::new(),
        true => ingress.page(tenant, run.id, id.place).await?,
        false => ingress.history(tenant, &run, id.place).await?,
    };
    let (first, later) = facts.split_first().ok_or_else(|| not_found(id))?;
    let FactKind::Step(step, StepFact::Asked { ask, .. }) = &first.kind else { return Err(not_found(id)) };
    let Ask::Approval { message, data, until } = &**ask else { return Err(not_found(id)) };
    let mut ends = later.iter().map(|fact| &fact.kind).filter(|kind| !matches!(kind, FactKind::Registered(_)));
    let (status, verdict) = match ends.find(|kind| kind.settles() == Some(step) || matches!(kind, FactKind::Ended(_))) {
        Some(FactKind::Arrived(arrival)) if let Arrival::Answer(_, Reply::Decided(verdict)) = &**arrival => {
            (label(verdict.decision), Some(verdict.clone()))
        }
        Some(_) => ("withdrawn".to_owned(), None),
        None => ("open".to_owned(), None),
    };
    let data = match data {
        Some(data) => Some(raw(&ingress.resolve(&run.organization, data).await?)?.to_owned()),
        None => None,
    };
    let (name, message, requested_at, expires_at) = (step.name.clone(), message.clone(), first.at, *until);
    let (id, run_id, workflow, workflow_id) = (id.to_string(), run.id, run.workflow, run.workflow_id);
    Ok(ApprovalView {
        id,
        run_id,
        workflow,
        workflow_id,
        name,
        status,
        message,
        data,
        requested_at,
        expires_at,
        verdict,
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Which {
    run_id: Option<RunId>,
    #[serde(default)]
    include_test: bool,
    limit: Option<usize>,
    cursor: Option<String>,
}

pub(crate) async fn list(
    State(ingress): Shared,
    Caller { tenant, .. }: Caller,
    Parameters(which): Parameters<Which>,
) -> Answer {
    let parse =
        |text: &str| text.split_once('_').and_then(|(at, id)| Some((Timestamp(at.parse().ok()?), id.parse().ok()?)));
    let before = which.cursor.map(|text| parse(&text).ok_or_else(|| invalid("the cursor is not one that a list gave")));
    let limit = page_length(which.limit)?;
    let get = GetApprovals {
        organization: tenant.organization.clone(),
        run: which.run_id,
        include_test: which.include_test,
        before: before.transpose()?,
        limit: limit + 1,
    };
    let open = patiently(tenant.link.send(get)).await?;

    let ids: Vec<FactId> = open.iter().take(limit).map(|(_, id)| *id).collect();
    let mut views = stream::iter(ids).map(|id| read(&ingress, &tenant, id, true)).buffered(16).boxed();
    let (mut approvals, mut bytes) = (Vec::new(), 0);
    while bytes < DATA_BYTES_PER_PAGE
        && let Some(view) = views.next().await
    {
        bytes += approvals.push_mut(view?).data.as_ref().map_or(0, |data| data.get().len());
    }
    let last = (approvals.len() < open.len()).then(|| open[approvals.len() - 1]);
    Ok(Json(lists::Approvals { approvals, next_cursor: last.map(|(at, id)| format!("{}_{id}", at.0)) }).into_response())
}

pub(crate) async fn get(State(ingress): Shared, Caller { tenant, .. }: Caller, Segment(id): Segment) -> Answer {
    Ok(Json(read(&ingress, &tenant, id.parse().map_err(|()| not_found(&id))?, false).await?).into_response())
}

pub(crate) async fn decide(State(ingress): Shared, Segment(id): Segment, posted: Posted) -> Answer {
    let (Choice { decision, comment }, tenant) = (parse_object(&posted.body)?, &posted.caller.tenant);
    let (approval, comment) = (id.parse().map_err(|()| not_found(&id))?, remark("comment", comment)?);
    let decision = if matches!(decision, Choosable::Approved) { Decision::Approved } else { Decision::Rejected };
    let outcome = ingress.submit(tenant, posted.act(Action::Decide { approval, decision, comment })).await;
    match outcome {
        Ok(_) => Ok(Json(read(&ingress, tenant, approval, false).await?).into_response()),
        Err(refusal) if refusal.code == Code::ApprovalNotFound => {
            let ApprovalView { status, verdict, .. } = read(&ingress, tenant, approval, false).await?;
            let by = verdict.and_then(|verdict| verdict.by).map(|by| format!(" by {by}")).unwrap_or_default();
            Err(Refusal::new(Code::ApprovalDecided, format!("approval {id} is already {status}{by}"))
                .about(approval.run))?
        }
        Err(refusal) => Err(refusal)?,
    }
}
