//! The routes that list and decide approvals. The scheduler knows which approvals are open, and the run histories have
//! the details.

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use stepwell_model::messages::{Action, GetApprovals};
use stepwell_model::{
    Answer, Code, Decision, HistoryEventId, HistoryEventKind, InboxMessage, MIB, Refusal, RunId, StepCommand,
    StepEvent, Target, Timestamp, label,
};
use stepwell_views::approvals::{ApprovalView, Choice, Choosable};
use stepwell_views::lists;
use stepwell_views::raw;

use crate::http::request::api_request::ApiRequest;
use crate::http::request::auth::Caller;
use crate::http::request::input::{IngressState, Parameters, Segment, check_remark, page_length, parse_object};
use crate::http::response::error::ApiResult;
use crate::incoming::invalid;
use crate::reads::with_timeout;
use crate::{Ingress, Tenant};

/// A page ends once the data of its approvals reaches this size.
const DATA_BYTES_PER_PAGE: usize = 16 * MIB;

fn not_found(id: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::ApprovalNotFound, format!("there is no approval {id}"))
}

/// Reads an approval from its run's history. If the approval is known to be open, one page of the history is enough.
async fn read(ingress: &Ingress, tenant: &Tenant, id: HistoryEventId, is_open: bool) -> Result<ApprovalView, Refusal> {
    let run = ingress.run(tenant, &Target::Run(id.run), None).await;
    let run = run.map_err(|refusal| if refusal.code == Code::RunNotFound { not_found(id) } else { refusal })?;
    let events = if id.index >= run.length {
        Vec::new()
    } else if is_open {
        ingress.page(tenant, run.id, id.index).await?
    } else {
        ingress.history(tenant, &run, id.index).await?
    };
    let (first, later) = events.split_first().ok_or_else(|| not_found(id))?;
    let HistoryEventKind::Step { step, event: StepEvent::CommandIssued { command, .. } } = &first.kind else {
        return Err(not_found(id));
    };
    let StepCommand::Approval { message, data, until } = &**command else { return Err(not_found(id)) };
    let mut ends =
        later.iter().map(|event| &event.kind).filter(|kind| !matches!(kind, HistoryEventKind::Registered(_)));
    let (status, verdict) =
        match ends.find(|kind| kind.settles() == Some(step) || matches!(kind, HistoryEventKind::Ended(_))) {
            Some(HistoryEventKind::MessageReceived(inbox_message))
                if let InboxMessage::Answer { answer: Answer::Decided(verdict), .. } = &**inbox_message =>
            {
                (label(verdict.decision), Some(verdict.clone()))
            }
            Some(_) => ("withdrawn".to_owned(), None),
            None => ("open".to_owned(), None),
        };
    let data = match data {
        Some(data) => Some(raw(&ingress.resolve(&run.organization, data).await?)?.to_owned()),
        None => None,
    };
    Ok(ApprovalView {
        id: id.to_string(),
        run_id: run.id,
        workflow: run.workflow,
        workflow_id: run.workflow_id,
        name: step.name.clone(),
        status,
        message: message.clone(),
        data,
        requested_at: first.at,
        expires_at: *until,
        verdict,
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct ApprovalsQuery {
    run_id: Option<RunId>,
    #[serde(default)]
    include_test: bool,
    limit: Option<usize>,
    cursor: Option<String>,
}

pub(crate) async fn list(
    State(ingress): IngressState,
    Caller { tenant, .. }: Caller,
    Parameters(query): Parameters<ApprovalsQuery>,
) -> ApiResult {
    let parse =
        |text: &str| text.split_once('_').and_then(|(at, id)| Some((Timestamp(at.parse().ok()?), id.parse().ok()?)));
    let before = query.cursor.map(|text| parse(&text).ok_or_else(|| invalid("the cursor is not one that a list gave")));
    let limit = page_length(query.limit)?;
    let get = GetApprovals {
        organization: tenant.organization.clone(),
        run: query.run_id,
        include_test: query.include_test,
        before: before.transpose()?,
        limit: limit + 1,
    };
    let open = with_timeout(tenant.link.send(get)).await?;

    let ids: Vec<HistoryEventId> = open.iter().take(limit).map(|(_, id)| *id).collect();
    let mut views = stream::iter(ids).map(|id| read(&ingress, &tenant, id, true)).buffered(16).boxed();
    let mut approvals = Vec::new();
    let mut bytes = 0;
    while bytes < DATA_BYTES_PER_PAGE
        && let Some(view) = views.next().await
    {
        let view = view?;
        bytes += view.data.as_ref().map_or(0, |data| data.get().len());
        approvals.push(view);
    }
    let last = (approvals.len() < open.len()).then(|| open[approvals.len() - 1]);
    Ok(Json(lists::Approvals { approvals, next_cursor: last.map(|(at, id)| format!("{}_{id}", at.0)) }).into_response())
}

pub(crate) async fn get(
    State(ingress): IngressState,
    Caller { tenant, .. }: Caller,
    Segment(id): Segment,
) -> ApiResult {
    Ok(Json(read(&ingress, &tenant, id.parse().map_err(|()| not_found(&id))?, false).await?).into_response())
}

pub(crate) async fn decide(State(ingress): IngressState, Segment(id): Segment, request: ApiRequest) -> ApiResult {
    let Choice { decision, comment } = parse_object(&request.body)?;
    let tenant = &request.caller.tenant;
    let approval = id.parse().map_err(|()| not_found(&id))?;
    let comment = check_remark("comment", comment)?;
    let decision = if matches!(decision, Choosable::Approved) { Decision::Approved } else { Decision::Rejected };
    let outcome = ingress.submit(tenant, request.action_request(Action::Decide { approval, decision, comment })).await;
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
