//! The routes that deploy and publish versions.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Request, State};
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::Serialize;
use stepwell_bus::blobs;
use stepwell_bus::link::COMMAND_BYTES_MAX;
use stepwell_flow::{Flow, FlowStep};
use stepwell_model::bundle::{Build, Bundle};
use stepwell_model::messages::{Action, Deploy, GetVersion, GetVersions};
use stepwell_model::{Code, MIB, Name, Program, Refusal, Version, codec};
use stepwell_views::deployments::{ChosenVersion, DeployRequest, Deployment, Drafts, VersionView};
use stepwell_views::lists;

use super::manage::WorkflowPresenter;
use crate::Ingress;
use crate::http::request::api_request::ApiRequest;
use crate::http::request::auth::Caller;
use crate::http::request::input::{IngressState, Segment, parse_object};
use crate::http::response::error::ApiResult;
use crate::incoming::invalid;
use crate::reads::with_timeout;

/// Sources have a lower limit of their own. This limit is higher because JSON escapes make the sources longer.
const BODY_BYTES_MAX: usize = 32 * MIB;

pub(crate) async fn deploy(
    State(ingress): IngressState,
    presenter: WorkflowPresenter,
    http_request: Request,
) -> ApiResult {
    let tenant = &presenter.caller.tenant;
    let oversized = |bytes| {
        Refusal::new(Code::PayloadTooLarge, format!("limit deployBytes={BODY_BYTES_MAX} was reached by {bytes} bytes"))
    };
    let request =
        ApiRequest::read(&ingress, presenter.caller.clone(), http_request.into_parts(), BODY_BYTES_MAX, oversized)
            .await?;
    let DeployRequest { files, draft, skip } = parse_object(&request.body)?;
    let builds = {
        let _permit = ingress.builds.acquire().await;
        (ingress.builder)(files, ingress.limits.clone()).await?
    };

    let mut versions = Vec::new();
    for Build { bundle, workflows } in builds {
        let bytes = codec::encode(&bundle);
        let put = async { Ok(blobs::put_code(&ingress.bus, &tenant.organization, &bytes).await) };
        let code = Program::Script(with_timeout(put).await?);
        let id = Name::from(&bundle.source_hash[..16]);
        versions.extend(workflows.into_iter().map(|definition| Version { id: id.clone(), code, definition }));
    }
    let names: Vec<Name> = versions.iter().map(|version| version.definition.name.clone()).collect();
    let mut skipped = BTreeMap::new();
    if !skip.is_empty() {
        let existing = tenant.workflows().await?;
        let is_skipped = |version: &mut Version| {
            let name = &version.definition.name;
            skip.get(name).is_some_and(|ids| ids.contains(&version.id))
                && existing.iter().any(|workflow| workflow.draft.definition.name == *name)
        };
        skipped.extend(versions.extract_if(.., is_skipped).map(|version| (version.definition.name, version.id)));
    }
    let seen = tenant.committed_position().await?;
    send(&ingress, &request, Deploy { versions, as_draft: true, as_published: !draft, seen }).await?;
    let all = tenant.workflows().await?;
    let own = all.iter().filter(|workflow| names.contains(&workflow.draft.definition.name));
    Ok(Json(Deployment { workflows: own.map(|workflow| presenter.view(workflow)).collect(), skipped }).into_response())
}

async fn send(ingress: &Ingress, request: &ApiRequest, deploy: Deploy) -> Result<(), Refusal> {
    // The journal records each version twice: when it is added and when it is published.
    if codec::length(&deploy.versions) > COMMAND_BYTES_MAX / 2 {
        let message = format!("{} workflows are too many for one deploy; deploy them in parts", deploy.versions.len());
        return Err(Refusal::new(Code::InvalidWorkflow, message));
    }
    ingress.submit(&request.caller.tenant, request.action_request(Action::Deploy(deploy))).await?;
    Ok(())
}

/// Atomically publishes the named drafts, or all unpublished drafts if none are named.
pub(crate) async fn publish_drafts(
    State(ingress): IngressState,
    presenter: WorkflowPresenter,
    request: ApiRequest,
) -> ApiResult {
    let Drafts { workflows } = parse_object(&request.body)?;
    let tenant = &request.caller.tenant;
    let seen = tenant.committed_position().await?;
    let mut all = tenant.workflows().await?;
    all.retain(|workflow| match &workflows {
        Some(names) => names.contains(&workflow.draft.definition.name),
        None => workflow.published.as_ref().is_none_or(|published| published.version.id != workflow.draft.id),
    });
    let names: Vec<Name> = all.iter().map(|workflow| workflow.draft.definition.name.clone()).collect();
    if let Some(missing) = workflows.iter().flatten().find(|name| !names.contains(name)) {
        Err(Refusal::no_such_workflow(missing))?;
    }
    let versions = all.into_iter().map(|workflow| workflow.draft).collect();
    send(&ingress, &request, Deploy { versions, as_draft: false, as_published: true, seen }).await?;
    presenter.list(|name| names.contains(name)).await
}

pub(crate) async fn publish(
    State(ingress): IngressState,
    presenter: WorkflowPresenter,
    Segment(name): Segment,
    request: ApiRequest,
) -> ApiResult {
    let ChosenVersion { version } = parse_object(&request.body)?;
    let tenant = &request.caller.tenant;
    let seen = tenant.committed_position().await?;
    let draft = tenant.workflow(&name).await?.draft;
    let id = version.map_or(draft.id, |id| stepwell_model::shorten(id, 100).into());
    let get =
        GetVersion { organization: tenant.organization.clone(), workflow: name.as_str().into(), version: id.clone() };
    let version = with_timeout(tenant.link.send(get)).await?.ok_or_else(|| Refusal::no_such_version(&name, &id))?;
    send(&ingress, &request, Deploy { versions: vec![version], as_draft: false, as_published: true, seen }).await?;
    presenter.show(&name).await
}

pub(crate) async fn versions(Caller { tenant, .. }: Caller, Segment(name): Segment) -> ApiResult {
    let workflow = tenant.workflow(&name).await?;
    let versions = with_timeout(
        tenant.link.send(GetVersions { organization: tenant.organization.clone(), workflow: name.into() }),
    )
    .await?;
    let versions = versions.into_iter().map(|(at, id)| {
        let published = workflow.published.as_ref().is_some_and(|published| published.version.id == id);
        VersionView { draft: workflow.draft.id == id, version: id, deployed_at: at, published }
    });
    Ok(Json(lists::Versions { versions: versions.collect() }).into_response())
}

/// The source of a flow's draft.
#[derive(Serialize, JsonSchema)]
pub(crate) struct FlowSource {
    version: Name,
    file: String,
    text: String,
    steps: Vec<FlowStep>,
}

pub(crate) async fn source(
    State(ingress): IngressState,
    Caller { tenant, .. }: Caller,
    Segment(name): Segment,
) -> ApiResult {
    let Version { id, code: Program::Script(code), .. } = tenant.workflow(&name).await?.draft;
    let read = async {
        let Bundle { entry, flow, .. } =
            codec::decode(&blobs::get_code(&ingress.bus, &tenant.organization, code).await?)?;
        let Some(file) = flow else { return Ok(None) };
        let steps = codec::decode::<Flow>(&file.plan)?.outline();
        Ok(Some(FlowSource { version: id, file: entry, text: file.text, steps }))
    };
    let source =
        with_timeout(read).await?.ok_or_else(|| invalid(format!("{name} is code, whose source is not kept")))?;
    Ok(Json(source).into_response())
}
