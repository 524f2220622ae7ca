//! Lets `stepwell dev` deploy only the workflows whose files have changed.
//!
//! The others may have been edited, published or rolled back in the console, which a deploy would undo. A version is a
//! hash of a workflow's file and of all that it imports, so it tells whether any of them has changed.

use std::collections::BTreeMap;
use std::path::Path;

use stepwell_model::Name;
use stepwell_views::deployments::Deployment;
use stepwell_views::{WorkflowView, lists};

use super::project;
use crate::client::Client;
use crate::{files, output};

/// The file in the data folder that records which version of each workflow was last deployed from the project.
const FILE: &str = "deployed.json";

type Versions = BTreeMap<Name, Vec<Name>>;

/// Deploys the changed workflows, and returns the API's response. Unchanged workflows are printed only if `list_all` is
/// set.
pub async fn deploy_changed(
    client: &Client,
    data: &Path,
    read: &project::SourcesResult,
    list_all: bool,
) -> anyhow::Result<Deployment<'static>> {
    let before = client.get_all::<lists::Workflows>(&["workflows"], &[]).await?;
    let recorded = std::fs::read(data.join(FILE)).ok().and_then(|json| serde_json::from_slice(&json).ok());
    let mut last: Versions = match recorded {
        Some(recorded) => recorded,
        None => all_versions(client, &before).await?,
    };
    let deployment = project::deploy(client, read, false, last.clone()).await?.value;

    let mut notes = Vec::new();
    for workflow in &deployment.workflows {
        let name = Name::new(&workflow.name);
        if let Some(version) = deployment.skipped.get(&name) {
            if list_all {
                notes.push(unchanged_line(workflow, version));
            }
            last.insert(name, vec![version.clone()]);
        } else {
            notes.push(project::deployed_line(workflow));
            let version = Name::new(&workflow.draft_version);
            let mut from_files = last.insert(name.clone(), vec![version.clone()]).unwrap_or_default();
            from_files.push(version);
            if let Some(old) = before.iter().find(|old| old.name == name.as_str()) {
                notes.extend(replaced_line(old, &from_files));
            }
        }
    }
    files::write_private(&data.join(FILE), &serde_json::to_string_pretty(&last)?)?;
    for note in notes {
        output::note(note);
    }
    Ok(deployment)
}

/// Returns every deployed version. Earlier releases wrote no [`FILE`], so without it a workflow counts as unchanged if
/// the engine already has its version.
async fn all_versions(client: &Client, workflows: &[WorkflowView<'_>]) -> anyhow::Result<Versions> {
    let mut all = Versions::new();
    for name in workflows.iter().map(|workflow| Name::new(&workflow.name)) {
        let versions = client.get_all::<lists::Versions>(&["workflows", &name, "versions"], &[]).await?;
        all.insert(name, versions.into_iter().map(|version| version.version).collect());
    }
    Ok(all)
}

fn unchanged_line(workflow: &WorkflowView, in_files: &str) -> String {
    if workflow.is_draft_published() && workflow.draft_version == in_files {
        return project::deployed_line(workflow);
    }
    let name = &workflow.name;
    let webhook = project::webhook_of(workflow);
    format!("Kept {name} as it was last changed in the console or by the API, since its files are unchanged{webhook}")
}

/// Returns a notice if the deploy has replaced a version that did not come from the files.
fn replaced_line(old: &WorkflowView, from_files: &[Name]) -> Option<String> {
    let mut versions = [&old.draft_version].into_iter().chain(&old.version).map(Name::new);
    let other = versions.find(|version| !from_files.contains(version))?;
    let name = &old.name;
    Some(format!(
        "It replaces {other}, which is not what its files had. To go back: stepwell publish {name} --version {other}"
    ))
}
