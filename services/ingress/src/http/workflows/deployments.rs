//! Deploying versions, and publishing them.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Request, State};
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::Serialize;
use stepwell_bus::blobs;
use stepwell_bus::link::COMMAND_BYTES_MAX;
use stepwell_flow::{Flow, FlowStep};
use stepwell_model::action::{Action, Deploy};
use stepwell_model::bundle::{Build, Bundle};
use stepwell_model::command::{GetVersion, GetVersions};
use stepwell_model::{Code, MIB, Name, Position, Program, Refusal, Version, codec};
use stepwell_views::deployments::{ChosenVersion, DeployRequest, Deployment, Drafts, VersionView};
use stepwell_views::lists;

use super::manage::Audience;
use crate::Ingress;
use crate::http::request::auth::Caller;
use crate::http::request::input::{Segment, Shared, parse_object};
use crate::http::request::posted::Posted;
use crate::http::response::error::Answer;
use crate::incoming::invalid;
use crate::reads::patiently;

/// Sources have a lower limit of their own; JSON's escapes make them longer.
const BODY_BYTES_MAX: usize = 32 * MIB;

pub(crate) async fn deploy(State(ingress): Shared, audience: Audience, request: Request) -> Answer {
    let tenant = &audience.caller.tenant;
    let oversized = |bytes| {
        Refusal::new(Code::PayloadTooLarge, format!("limit deployBytes={BODY_BYTES_MAX} was reached by {bytes} bytes"))
    };
    let posted =
        Posted::read(&ingress, audience.caller.clone(), request.into_parts(), BODY_BYTES_MAX, oversized).await?;
    let DeployRequest { files, draft, skip } = parse_object(&posted.body)?;
    let builds = {
        let _turn = ingress.builds.acquire().await;
        (ingress.builder)(files, ingress.limits.clone()).await?
    };

    let mut versions = Vec::new();
    for Build { bundle, workflows } in builds {
        let bytes = codec::encode(&bundle);
        let put = async { Ok(blobs::put_code(&ingress.bus, &tenant.organization, &bytes).await) };
        let (code, id) = (Program::Script(patiently(put).await?), Name::from(&bundle.source_hash[..16]));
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
    send(&ingress, &posted, versions, (true, !draft), tenant.now_committed().await?).await?;
    let all = tenant.workflows().await?;
    let own = all.iter().filter(|workflow| names.contains(&workflow.draft.definition.name));
    Ok(Json(Deployment { workflows: own.map(|workflow| audience.view(workflow)).collect(), skipped }).into_response())
}

async fn send(
    ingress: &Ingress,
    posted: &Posted,
    versions: Vec<Version>,
    (as_draft, as_published): (bool, bool),
    seen: Position,
) -> Result<(), Refusal> {
    // The journal gets each version twice: added, and published.
    if codec::length(&versions) > COMMAND_BYTES_MAX / 2 {
        let message = format!("{} workflows are too many for one deploy; deploy them in parts", versions.len());
        return Err(Refusal::new(Code::InvalidWorkflow, message));
    }
    let deploy = Action::Deploy(Deploy { versions, as_draft, as_published, seen });
    ingress.submit(&posted.caller.tenant, posted.act(deploy)).await.map(drop)
}

/// Those that are named, or all that are not published yet: all of them or none.
pub(crate) async fn publish_drafts(State(ingress): Shared, audience: Audience, posted: Posted) -> Answer {
    let (Drafts { workflows }, tenant) = (parse_object(&posted.body)?, &posted.caller.tenant);
    let (seen, mut all) = (tenant.now_committed().await?, tenant.workflows().await?);
    all.retain(|it| match &workflows {
        Some(names) => names.contains(&it.draft.definition.name),
        None => it.published.as_ref().is_none_or(|published| published.version.id != it.draft.id),
    });
    let names: Vec<Name> = all.iter().map(|it| it.draft.definition.name.clone()).collect();
    if let Some(missing) = workflows.iter().flatten().find(|name| !names.contains(name)) {
        Err(Refusal::no_such_workflow(missing))?;
    }
    send(&ingress, &posted, all.into_iter().map(|it| it.draft).collect(), (false, true), seen).await?;
    audience.list(|name| names.contains(name)).await
}

pub(crate) async fn publish(
    State(ingress): Shared,
    audience: Audience,
    Segment(name): Segment,
    posted: Posted,
) -> Answer {
    let (ChosenVersion { version }, tenant) = (parse_object(&posted.body)?, &posted.caller.tenant);
    let (seen, draft) = (tenant.now_committed().await?, tenant.workflow(&name).await?.draft);
    let id = version.map_or(draft.id, |id| stepwell_model::shorten(id, 100).into());
    let get =
        GetVersion { organization: tenant.organization.clone(), workflow: name.as_str().into(), version: id.clone() };
    let version = patiently(tenant.link.send(get)).await?.ok_or_else(|| Refusal::no_such_version(&name, &id))?;
    send(&ingress, &posted, vec![version], (false, true), seen).await?;
    audience.show(&name).await
}

pub(crate) async fn versions(Caller { tenant, .. }: Caller, Segment(name): Segment) -> Answer {
    let workflow = tenant.workflow(&name).await?;
    let versions = patiently(tenant.link.send(GetVersions(tenant.organization.clone(), name.into()))).await?;
    let versions = versions.into_iter().map(|(at, id)| {
        let published = workflow.published.as_ref().is_some_and(|published| published.version.id == id);
        VersionView { draft: workflow.draft.id == id, version: id, deployed_at: at, published }
    });
    Ok(Json(lists::Versions { versions: versions.collect() }).into_response())
}

/// Of a flow's draft.
#[derive(Serialize, JsonSchema)]
pub(crate) struct FlowSource {
    version: Name,
    file: String,
    text: String,
    steps: Vec<FlowStep>,
}

pub(crate) async fn source(State(ingress): Shared, Caller { tenant, .. }: Caller, Segment(name): Segment) -> Answer {
    let Version { id, code: Program::Script(code), .. } = tenant.workflow(&name).await?.draft;
    let read = async {
        let Bundle { entry, flow, .. } =
            codec::decode(&blobs::get_code(&ingress.bus, &tenant.organization, code).await?)?;
        let Some(file) = flow else { return Ok(None) };
        let steps = codec::decode::<Flow>(&file.plan)?.outline();
        Ok(Some(FlowSource { version: id, file: entry, text: file.text, steps }))
    };
    let source = patiently(read).await?.ok_or_else(|| invalid(format!("{name} is code, whose source is not kept")))?;
    Ok(Json(source).into_response())
}
