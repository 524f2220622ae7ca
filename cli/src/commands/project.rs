//! `stepwell init`, `check` and `deploy`

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, bail};
use clap::Args;
use serde_json::json;
use stepwell_model::Limits;
use stepwell_model::bundle::{Problem, Sources};

use crate::client::{Client, Connection, Object};
use crate::{builder, output};

/// Each with whether it is ours to bring up to date.
const STARTER: [(&str, &str, bool); 5] = [
    ("hello.ts", include_str!("../../../examples/hello.ts"), false),
    ("hello.test.ts", include_str!("../../../examples/hello.test.ts"), false),
    ("tsconfig.json", include_str!("../../starter-tsconfig.json"), false),
    ("stepwell.d.ts", include_str!("../../../sdk/typescript/workflow.d.ts"), true),
    ("flow.schema.json", include_str!("../../../schemas/flow.schema.json"), true),
];
const NO_WORKFLOWS: &str =
    "no file there exports a workflow, or is named like NAME.flow.yaml; `stepwell init` writes an example";

pub type Read = Result<Sources, Problem>;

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
    /// Keep the published versions for production, and use these only for test runs
    #[arg(long)]
    draft: bool,
    #[command(flatten)]
    connection: Connection,
}

pub fn init(Folder { dir }: &Folder, json: bool) -> anyhow::Result<()> {
    std::fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    let (mut written, is_new) = (Vec::new(), !dir.join("hello.ts").exists());
    for (name, text, ours) in STARTER {
        let path = dir.join(name);
        // The test would not fit a `hello.ts` that its user has changed.
        if ours || (!path.exists() && (is_new || !stepwell_compiler::is_test(name))) {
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

async fn read(dir: &Path) -> Read {
    stepwell_compiler::misnamed_files(dir).iter().for_each(warn_of);
    builder::add_packages(dir, stepwell_compiler::read_own_files(dir)?).await.0
}

pub fn warn_of(misnamed: &Problem) {
    output::marked("warning:", misnamed.to_string());
}

pub async fn check(Folder { dir }: &Folder, json: bool) -> anyhow::Result<()> {
    let built = match read(dir).await {
        Ok(sources) => builder::build(sources, Limits::default()).await,
        Err(problem) => Err(vec![problem]),
    };
    let (builds, problems) = built.map_or_else(|problems| (Vec::new(), problems), |builds| (builds, Vec::new()));
    let mut names: Vec<&str> =
        builds.iter().flat_map(|build| &build.workflows).map(|workflow| &*workflow.name).collect();
    names.sort_unstable();
    if json {
        output::json(&json!({ "workflows": names, "problems": problems }).to_string());
    } else if !names.is_empty() {
        output::data(format!("No problems in {}.", names.join(", ")));
    }
    if !problems.is_empty() {
        return Err(listed(problems));
    } else if names.is_empty() {
        bail!("{}: {NO_WORKFLOWS}", dir.display());
    }
    Ok(())
}

pub fn listed(problems: Vec<Problem>) -> anyhow::Error {
    anyhow!("{}", problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))
}

impl Deploy {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        let client = self.connection.client()?;
        let answer = deploy(&client, &read(&self.folder.dir).await, json!({ "draft": self.draft })).await?;
        if json {
            output::json(&answer)
        } else {
            output::data(summary(&answer))
        }
        warn_of_unset_secrets(&client, &answer).await
    }
}

/// Adds the files to the request's `body`, and gives the API's answer.
pub async fn deploy(client: &Client, read: &Read, mut body: serde_json::Value) -> anyhow::Result<String> {
    body["files"] = json!(read.as_ref().map_err(|problem| anyhow!("{problem}"))?);
    let answer = client.post(&["deployments"], &body).await?;
    anyhow::ensure!(!Object::parse(&answer)?.list("workflows").is_empty(), NO_WORKFLOWS);
    Ok(answer)
}

/// Until then, every request to such a webhook is refused.
pub async fn warn_of_unset_secrets(client: &Client, answer: &str) -> anyhow::Result<()> {
    let triggers = deployed(answer).into_iter().flat_map(|workflow| workflow.list("triggers"));
    let secret = |trigger: Object| trigger.object("webhook")?.object("signature")?.optional("secret");
    let mut names = BTreeSet::from_iter(triggers.filter_map(secret));
    if !names.is_empty() {
        client.get_all(&["secrets"], &[], "secrets").await?.iter().for_each(|set| _ = names.remove(&set.text("name")));
    }
    for name in names {
        output::marked("warning:", format!("a webhook refuses every request until: stepwell secrets set {name}"));
    }
    Ok(())
}

pub fn deployed(answer: &str) -> Vec<Object> {
    Object::parse(answer).map(|answer| answer.list("workflows")).unwrap_or_default()
}

pub fn names(answer: &str) -> BTreeSet<String> {
    deployed(answer).iter().map(|workflow| workflow.text("name")).collect()
}

pub fn summary(answer: &str) -> String {
    deployed(answer).iter().map(deployed_line).collect::<Vec<_>>().join("\n")
}

pub fn deployed_line(workflow: &Object) -> String {
    let (name, version) = (workflow.text("name"), workflow.text("draftVersion"));
    let draft = if workflow.text("version") == version { "" } else { " as a draft" };
    format!("Deployed {name} ({version}){draft}{}", webhook_of(workflow))
}

pub fn webhook_of(workflow: &Object) -> String {
    workflow.optional("webhookUrl").map(|url| format!(", with a webhook at {url}")).unwrap_or_default()
}
