//! `stepwell test`

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context as _, anyhow, ensure};
use clap::Args;
use serde::Serialize;
use stepwell_compiler::is_test;
use stepwell_model::bundle::Sources;
use stepwell_testkit::{Project, TestOutcome};

use super::project::problems_to_error;
use crate::{builder, output};

#[derive(Args)]
pub struct Test {
    /// The folder of workflows and their tests
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Run only the tests whose name or file name contains this text
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    file: String,
    name: String,
    duration_ms: u128,
    failure: Option<String>,
    logs: Vec<String>,
}

impl Test {
    pub async fn execute(self, json: bool) -> anyhow::Result<()> {
        for file in stepwell_compiler::misnamed_files(&self.dir).iter() {
            super::project::warn_of_misnamed(file);
        }
        let own_files =
            stepwell_compiler::read_own_files_with_tests(&self.dir).map_err(|problem| anyhow!("{problem}"))?;
        let sources = builder::add_packages(&self.dir, own_files).await.0.map_err(|problem| anyhow!("{problem}"))?;
        let work = move || run(&sources, self.only.as_deref().unwrap_or_default(), json);
        let thread = std::thread::Builder::new().stack_size(builder::STACK_BYTES).spawn(work)?;
        let outcomes = thread.join().ok().context("the tests broke off")??;
        let failed = outcomes.iter().filter(|outcome| outcome.failure.is_some()).count();
        if json {
            output::json(&serde_json::json!({ "tests": outcomes }).to_string());
        }
        ensure!(
            !outcomes.is_empty(),
            "no test was found; tests are in files named like NAME.test.ts, which import \"stepwell/test\""
        );
        ensure!(failed == 0, "{failed} of {} failed", outcomes.len());
        output::note(format!("{} passed.", outcomes.len()));
        Ok(())
    }
}

fn run(sources: &Sources, only: &str, json: bool) -> anyhow::Result<Vec<Outcome>> {
    let bundles = stepwell_compiler::compile(sources).map_err(problems_to_error)?;
    let (files, workflows): (Vec<_>, _) = bundles.into_iter().partition(|bundle| is_test(&bundle.entry));
    let project = Project::new(workflows).map_err(problems_to_error)?;
    let mut outcomes = Vec::new();
    for bundle in files {
        let file = bundle.entry.clone();
        let tests = project.open(bundle).map_err(|failure| anyhow!("{file} cannot be loaded: {failure}"))?;
        for (index, name) in
            tests.names.iter().enumerate().filter(|(_, name)| name.contains(only) || file.contains(only))
        {
            let start_time = Instant::now();
            let TestOutcome { failure, logs } = tests.run(index);
            let outcome = Outcome {
                file: file.clone(),
                name: name.clone(),
                duration_ms: start_time.elapsed().as_millis(),
                failure,
                logs,
            };
            if !json {
                show(&outcome);
            }
            outcomes.push(outcome);
        }
    }
    Ok(outcomes)
}

fn show(Outcome { file, name, duration_ms, failure, logs }: &Outcome) {
    output::data(format!("{} {file}: {name} ({duration_ms} ms)", if failure.is_some() { "FAIL" } else { "ok  " }));
    let Some(failure) = failure else { return };
    for line in logs.iter().chain([failure]).flat_map(|text| text.lines()) {
        output::data(format!("     {line}"));
    }
}
