//! Deploying and reading workflows.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::json;
use stepwell_bus::blobs;
use stepwell_bus::link::COMMAND_BYTES_MAX;
use stepwell_model::bundle::{Build, Sources};
use stepwell_model::command::{Deploy, GetWorkflows, SetPaused};
use stepwell_model::{Code, Definition, MIB, Name, Program, Published, Refusal, TriggerRule, Version, codec};

use super::auth::Caller;
use super::input::{Segment, parse_object};
use super::{Answer, Shared};
use crate::Tenant;
use crate::reads::patiently;
use crate::views::RuleView;

/// Sources have a lower limit of their own; JSON's escapes make them longer.
const BODY_BYTES_MAX: usize = 32 * MIB;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Project {
    files: Sources,
}

pub(super) async fn deploy(State(ingress): Shared, Caller { tenant, .. }: Caller, body: Body) -> Answer {
    let oversized = |bytes| {
        Refusal::new(Code::PayloadTooLarge, format!("limit deployBytes={BODY_BYTES_MAX} was reached by {bytes} bytes"))
    };
    let (body, _budget) = ingress.bodies.read(body, BODY_BYTES_MAX, oversized).await?;
    let Project { files } = parse_object(&body)?;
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
    versions.sort_by(|one, other| one.definition.name.cmp(&other.definition.name));
    // The journal gets each version twice: added, and published.
    if codec::encode(&versions).len() > COMMAND_BYTES_MAX / 2 {
        let message = format!("{} workflows are too many for one deploy; deploy them in parts", versions.len());
        Err(Refusal::new(Code::InvalidWorkflow, message))?;
    }
    let listed: Vec<_> = versions.iter().map(describe).collect();
    let deploy = Deploy { organization: tenant.organization.clone(), versions, seen: tenant.now_committed().await? };
    patiently(tenant.link.send(deploy)).await??;
    Ok(Json(json!({ "workflows": listed })).into_response())
}

pub(super) async fn list(Caller { tenant, .. }: Caller) -> Answer {
    let (mut workflows, mut from) = (Vec::new(), Name::default());
    loop {
        let page = page(&tenant, from).await?;
        let Some(last) = page.last() else { return Ok(Json(json!({ "workflows": workflows })).into_response()) };
        from = format!("{}\0", last.version.definition.name).into();
        workflows.extend(page.iter().map(describe_published));
    }
}

pub(super) async fn get(Caller { tenant, .. }: Caller, Segment(name): Segment) -> Answer {
    show(&tenant, name).await
}

pub(super) async fn set_paused<const PAUSED: bool>(Caller { tenant, .. }: Caller, Segment(name): Segment) -> Answer {
    let (organization, seen) = (tenant.organization.clone(), tenant.now_committed().await?);
    patiently(tenant.link.send(SetPaused { organization, workflow: name.as_str().into(), paused: PAUSED, seen }))
        .await??;
    show(&tenant, name).await
}

async fn show(tenant: &Tenant, name: String) -> Answer {
    let page = page(tenant, name.as_str().into()).await?;
    let found = page.first().filter(|published| published.version.definition.name == name);
    Ok(Json(describe_published(found.ok_or_else(|| Refusal::no_such_workflow(&name))?)).into_response())
}

async fn page(tenant: &Tenant, from: Name) -> Result<Vec<Published>, Refusal> {
    patiently(tenant.link.send(GetWorkflows { organization: tenant.organization.clone(), from })).await
}

fn describe(version: &Version) -> serde_json::Value {
    let Definition { name, triggers, read_only, workflow_id, concurrency, throttle, .. } = &version.definition;
    let trigger = |TriggerRule { event, signal, start }: &TriggerRule| match signal {
        Some(signal) => json!({ "event": event, "signal": signal, "start": start }),
        None => json!({ "event": event }),
    };
    let schedules = version.definition.schedules.iter().map(|rule| json!(RuleView::from(rule)));
    let triggers: Vec<_> = triggers.iter().map(trigger).chain(schedules).collect();
    let mut description = json!({ "name": name, "version": version.id, "triggers": triggers, "readOnly": read_only });
    workflow_id.iter().for_each(|template| description["workflowId"] = json!(template));
    concurrency.iter().for_each(|limit| description["concurrency"] = json!(limit));
    throttle.iter().for_each(|limit| description["throttle"] = json!(limit));
    description
}

fn describe_published(published: &Published) -> serde_json::Value {
    let mut description = describe(&published.version);
    description["publishedAt"] = json!(published.at);
    description["status"] = json!(if published.paused { "paused" } else { "live" });
    description
}
