//! `stepwell init`, `check` and `deploy`

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, bail};
use clap::Args;
use serde_json::json;
use stepwell_model::bundle::{Problem, Sources};
use stepwell_model::{Limits, Name};
use stepwell_views::WorkflowView;
use stepwell_views::deployments::{DeployRequest, Deployment};
use stepwell_views::lists::Secrets;

use crate::client::{ApiResponse, Client, Connection};
use crate::{builder, output};

/// The files of a starter project: the name, the contents, and whether `init` overwrites an existing file.
const STARTER: [(&str, &str, bool); 5] = [
    ("hello.ts", include_str!("../../../examples/hello.ts"), false),
    ("hello.test.ts", include_str!("../../../examples/hello.test.ts"), false),
    ("tsconfig.json", include_str!("../../starter-tsconfig.json"), false),
    ("stepwell.d.ts", include_str!("../../../sdk/typescript/workflow.d.ts"), true),
    ("flow.schema.json", include_str!("../../../schemas/flow.schema.json"), true),
];
const NO_WORKFLOWS: &str =
    "no file there exports a workflow, or is named like NAME.flow.yaml; `stepwell init` writes an example";

pub type SourcesResult = Result<Sources, Problem>;

#[derive(Args)]
pub struct Folder {
    /// The folder of workflows
    #[arg(default_value = ".")]
    dir: PathBuf,
}

#[derive(Args)]
pub struct Deploy {
    #[command(flatten)]
    folder: Folder,
    /// Deploy as drafts, which only test runs use; production stays on the published versions
    #[arg(long)]
    draft: bool,
    #[command(flatten)]
    connection: Connection,
}

pub fn init(Folder { dir }: &Folder, json: bool) -> anyhow::Result<()> {
    std::fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    let mut written = Vec::new();
    let is_new = !dir.join("hello.ts").exists();
    for (name, text, overwrite) in STARTER {
        let path = dir.join(name);
        // The test is written only together with `hello.ts`, because it would not match a `hello.ts` that the user has
        // changed.
        if overwrite || (!path.exists() && (is_new || !stepwell_compiler::is_test(name))) {
            std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
            written.push(name);
        }
    }
    if json {
        output::json(&json!({ "written": written }).to_string());
    } else {
        output::note(format!("Wrote {}. Next: stepwell dev {} --run hello", written.join(", "), dir.display()));
    }
    Ok(())
}

async fn read(dir: &Path) -> SourcesResult {
    for file in stepwell_compiler::misnamed_files(dir).iter() {
        warn_of_misnamed(file);
    }
    builder::add_packages(dir, stepwell_compiler::read_own_files(dir)?).await.0
}

pub fn warn_of_misnamed(misnamed: &Problem) {
    output::marked("warning:", misnamed.to_string());
}

pub async fn check(Folder { dir }: &Folder, json: bool) -> anyhow::Result<()> {
    let built = match read(dir).await {
        Ok(sources) => builder::build(sources, Limits::default()).await,
        Err(problem) => Err(vec![problem]),
    };
    let (builds, problems) = match built {
        Ok(builds) => (builds, Vec::new()),
        Err(problems) => (Vec::new(), problems),
    };
    let mut names: Vec<&str> =
        builds.iter().flat_map(|build| &build.workflows).map(|workflow| &*workflow.name).collect();
    names.sort_unstable();
    if json {
        output::json(&json!({ "workflows": names, "problems": problems }).to_string());
    } else if !names.is_empty() {
        output::data(format!("No problems in {}.", names.join(", ")));
    }
    if !problems.is_empty() {
        return Err(problems_to_error(problems));
    } else if names.is_empty() {
        bail!("{}: {NO_WORKFLOWS}", dir.display());
    }
    Ok(())
}

pub fn problems_to_error(problems: Vec<Problem>) -> anyhow::Error {
    anyhow!("{}", problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))
}

impl Deploy {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        let deployment = deploy(&client, &read(&self.folder.dir).await, self.draft, BTreeMap::new()).await?;
        let lines: Vec<String> = deployment.workflows.iter().map(deployed_line).collect();
        output::json_or_text(&deployment.json, json, lines.join("\n"));
        warn_of_unset_secrets(&client, &deployment).await
    }
}

/// Deploys the sources. `skip` lists, for each workflow, the versions that must not replace what is deployed.
pub async fn deploy(
    client: &Client,
    read: &SourcesResult,
    draft: bool,
    skip: BTreeMap<Name, Vec<Name>>,
) -> anyhow::Result<ApiResponse<Deployment<'static>>> {
    let files = read.as_ref().map_err(|problem| anyhow!("{problem}"))?.clone();
    let deployment = client.post::<Deployment>(&["deployments"], &DeployRequest { files, draft, skip }).await?;
    anyhow::ensure!(!deployment.workflows.is_empty(), NO_WORKFLOWS);
    Ok(deployment)
}

/// Warns about webhook secrets that are not set, because a webhook refuses every request until its secret is set.
pub async fn warn_of_unset_secrets(client: &Client, deployment: &Deployment<'_>) -> anyhow::Result<()> {
    let triggers = deployment.workflows.iter().flat_map(|workflow| &workflow.triggers);
    let signatures = triggers.filter_map(|trigger| trigger.webhook.as_ref()?.signature.as_ref());
    let mut names: BTreeSet<&str> = signatures.map(|signature| &*signature.secret).collect();
    if !names.is_empty() {
        for secret in client.get_all::<Secrets>(&["secrets"], &[]).await? {
            names.remove(secret.name.as_str());
        }
    }
    for name in names {
        output::marked("warning:", format!("a webhook refuses every request until: stepwell secrets set {name}"));
    }
    Ok(())
}

pub fn names(deployment: &Deployment) -> BTreeSet<String> {
    deployment.workflows.iter().map(|workflow| workflow.name.to_string()).collect()
}

pub fn deployed_line(workflow: &WorkflowView) -> String {
    let draft = if workflow.is_draft_published() { "" } else { " as a draft" };
    format!("Deployed {} ({}){draft}{}", workflow.name, workflow.draft_version, webhook_of(workflow))
}

pub fn webhook_of(workflow: &WorkflowView) -> String {
    workflow.webhook_url.as_ref().map(|url| format!(", with a webhook at {url}")).unwrap_or_default()
}
