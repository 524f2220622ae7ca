//! How `stepwell dev` deploys only the workflows whose files have changed.
//!
//! The rest may have been edited, published or rolled back in the console, which a deploy would undo. A version is a
//! hash of a workflow's file and of all that it imports, so it tells whether any of them has changed.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::json;

use super::project;
use crate::client::{Client, Object};
use crate::{files, output};

/// In the data folder. It has the version of each workflow that was last deployed from the project's folder.
const FILE: &str = "deployed.json";

type Versions = BTreeMap<String, Vec<String>>;

#[derive(Deserialize)]
struct Answer {
    #[serde(default)]
    skipped: BTreeMap<String, String>,
}

/// Gives the API's answer. Workflows that are left alone are mentioned only with `list_all`.
pub async fn deploy_changed(
    client: &Client,
    data: &Path,
    read: &project::Read,
    list_all: bool,
) -> anyhow::Result<String> {
    let before = client.get_all(&["workflows"], &[], "workflows").await?;
    let recorded = std::fs::read(data.join(FILE)).ok().and_then(|json| serde_json::from_slice(&json).ok());
    let mut last: Versions = match recorded {
        Some(recorded) => recorded,
        None => all_versions(client, &before).await?,
    };
    let answer = project::deploy(client, read, json!({ "skip": last })).await?;
    let Answer { skipped } = serde_json::from_str(&answer)?;

    let mut notes = Vec::new();
    for workflow in project::deployed(&answer) {
        let name = workflow.text("name");
        if let Some(version) = skipped.get(&name) {
            if list_all {
                notes.push(unchanged_line(&workflow, version));
            }
            last.insert(name, vec![version.clone()]);
        } else {
            notes.push(project::deployed_line(&workflow));
            let version = workflow.text("draftVersion");
            let mut from_files = last.insert(name.clone(), vec![version.clone()]).unwrap_or_default();
            from_files.push(version);
            if let Some(old) = before.iter().find(|old| old.text("name") == name) {
                notes.extend(replaced_line(old, &from_files));
            }
        }
    }
    files::write_private(&data.join(FILE), &serde_json::to_string_pretty(&last)?)?;
    notes.into_iter().for_each(output::note);
    Ok(answer)
}

/// Earlier releases kept no record, so a file counts as unchanged if the engine has its version already.
async fn all_versions(client: &Client, workflows: &[Object]) -> anyhow::Result<Versions> {
    let mut all = Versions::new();
    for name in workflows.iter().map(|workflow| workflow.text("name")) {
        let versions = client.get_all(&["workflows", &name, "versions"], &[], "versions").await?;
        all.insert(name, versions.iter().map(|version| version.text("version")).collect());
    }
    Ok(all)
}

fn unchanged_line(workflow: &Object, in_files: &str) -> String {
    if workflow.text("version") == in_files && workflow.text("draftVersion") == in_files {
        return project::deployed_line(workflow);
    }
    let (name, webhook) = (workflow.text("name"), project::webhook_of(workflow));
    format!("Kept {name} as it was last changed in the console or by the API, since its files are unchanged{webhook}")
}

/// Says so if the deploy has replaced a version that did not come from the files.
fn replaced_line(old: &Object, from_files: &[String]) -> Option<String> {
    let versions = ["draftVersion", "version"].into_iter().filter_map(|field| old.optional(field));
    let (name, other) = (old.text("name"), versions.into_iter().find(|version| !from_files.contains(version))?);
    Some(format!(
        "It replaces {other}, which is not what its files had. To go back: stepwell publish {name} --version {other}"
    ))
}
