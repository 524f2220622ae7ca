//! Measures everything other than the rate of small runs: large values, packages, computation, long histories, deploys,
//! the CLI and many tenants.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::{Value, json};
use stepwell_load_tests::over_http;
use stepwell_load_tests::sample::{Load, mebibytes, median};
use stepwell_testbed::{Api, CommandOutput, Dev};

use crate::waits::{WORKFLOWS, post, waiting};

const PACKAGED: &str = include_str!("../../../workflows/packaged.ts");
const RATE_TIME: Duration = Duration::from_secs(3);

pub async fn run(dev: &mut Dev) -> anyhow::Result<()> {
    dev.api.deploy(&[("waits.ts", WORKFLOWS)]).await;
    payloads(&dev.api).await?;
    packages(dev).await?;
    computing(&dev.api).await?;
    cold_resume(dev).await?;
    commands(dev).await?;
    many_workflows(&dev.api).await?;
    many_organizations(dev).await
}

fn report(what: &str, millis: f64) {
    println!("{millis:>9.1} ms  {what}");
}

async fn echo(api: &Api, workflow: &str, input: &Value) -> anyhow::Result<()> {
    let run = post(api, &format!("/v1/workflows/{workflow}/runs?wait=30s"), json!({ "input": input })).await;
    ensure!(run["output"] == *input, "{workflow} gave {:.200}", run.to_string());
    Ok(())
}

async fn payloads(api: &Api) -> anyhow::Result<()> {
    for bytes in [100, 10_000, 100_000, 1_000_000, 15_900_000] {
        let record = |number: usize| json!({ "id": 100_000 + number, "name": "Ada Lovelace", "note": "é".repeat(26) });
        let input = Value::from_iter((0..bytes / 100).map(record));
        let millis = median(if bytes < 1_000_000 { 51 } else { 5 }, async |_| echo(api, "leaf", &input).await).await?;
        report(&format!("{} bytes of records as input, step result and output", input.to_string().len()), millis);
    }
    Ok(())
}

/// Measures a workflow that imports zod. The package comes from the repository's own `node_modules`.
async fn packages(dev: &Dev) -> anyhow::Result<()> {
    let project = dev.folder.path().join(".packaged");
    std::fs::create_dir_all(project.join("node_modules"))?;
    let zod = std::fs::canonicalize("node_modules/zod");
    std::os::unix::fs::symlink(anyhow::Context::context(zod, "run `npm ci`")?, project.join("node_modules/zod"))?;
    std::fs::write(project.join("packaged.ts"), PACKAGED)?;
    let deploy = async |_| {
        CommandOutput::of(dev.command(), &["deploy", ".packaged"]).await.succeeded();
        Ok(())
    };
    report("a deploy that imports zod", median(3, deploy).await?);
    let load = Load { workflow: "packaged".into(), ..Load::standard(RATE_TIME) };
    let rate = over_http::drive(&dev.api, &load).await?.rate();
    println!("{rate:>9.0} /s  steps3 that checks its input with zod, in {} MiB", mebibytes(dev.resident_bytes()));
    Ok(())
}

/// Runs the same source code in a step and in Node. Each measures the time with its own clock.
async fn computing(api: &Api) -> anyhow::Result<()> {
    let arithmetic = "let sum = 0; for (let n = 0; n < 2e7; n++) sum = (sum * 31 + n) % 1000003; return sum";
    let records = "return Array.from({ length: 2e5 }, (_, n) => ({ name: `user ${(n * 7919) % 200003}` }))
        .sort((a, b) => (a.name < b.name ? -1 : 1)).filter((user) => user.name.endsWith('7')).length";
    for (what, body) in [("20 million rounds of arithmetic", arithmetic), ("sorting 200,000 records", records)] {
        let timed =
            format!("() => {{ const began = Date.now(); return [(() => {{ {body} }})(), Date.now() - began] }}");
        let workflow = format!("workflow({{ name: 'computes' }}, ({{ step }}) => step.run('x', {timed}))");
        api.deploy(&[("computes.ts", &format!("import {{ workflow }} from 'stepwell'; export default {workflow};"))])
            .await;
        let ours = api.run("computes", Value::Null).await["output"].take();
        let node =
            CommandOutput::of(Command::new("node"), &["--print", &format!("JSON.stringify(({timed})())")]).await.json();
        ensure!(ours[0] == node[0], "{what} gives {ours} here and {node} in Node");
        report(&format!("{what}, which takes {} ms in Node", node[1]), ours[1].as_f64().unwrap_or_default());
    }
    Ok(())
}

async fn cold_resume(dev: &mut Dev) -> anyhow::Result<()> {
    let mut runs = Vec::new();
    for steps in [100, 40_000] {
        runs.push((steps, waiting(&dev.api, "resumed", steps..steps + 1).await.remove(0)));
    }
    dev.process.kill();
    dev.restart().await;
    for (steps, id) in runs {
        let resume = async |_| {
            dev.api.signal(&id, "go", Value::Null).await;
            ensure!(dev.api.output(&id).await == steps, "the resumed run's result is wrong");
            Ok(())
        };
        report(
            &format!("a signal until the end of a run with {steps} steps, after a restart"),
            median(1, resume).await?,
        );
    }
    Ok(())
}

async fn commands(dev: &Dev) -> anyhow::Result<()> {
    for arguments in [&["--version"][..], &["runs"], &["run", "leaf", "--input", "7"], &["check"]] {
        let run = async |_| {
            CommandOutput::of(dev.command(), arguments).await.succeeded();
            Ok(())
        };
        report(&format!("stepwell {}", arguments.join(" ")), median(11, run).await?);
    }
    Ok(())
}

fn one_workflow(name: &str) -> (String, String) {
    let body = "({ input, step }) => step.run('echo', () => input)";
    (
        format!("{name}.ts"),
        format!("import {{ workflow }} from 'stepwell'; export default workflow({{ name: '{name}' }}, {body});"),
    )
}

async fn deploy(api: &Api, names: impl Iterator<Item = String>) -> anyhow::Result<()> {
    let files = Vec::from_iter(names.map(|name| one_workflow(&name)));
    api.deploy(&Vec::from_iter(files.iter().map(|(name, text)| (&**name, &**text)))).await;
    Ok(())
}

async fn many_workflows(api: &Api) -> anyhow::Result<()> {
    for count in [1, 1000] {
        let all = async |round| deploy(api, (0..count).map(|number| format!("w{round}-{number}"))).await;
        report(&format!("a deploy of {count} workflows, each in its own file"), median(1, all).await?);
    }
    for what in ["the first run", "a later run"] {
        let run = async |number| echo(api, &format!("w0-{number}"), &json!(number)).await;
        report(&format!("{what} of each of those in turn"), median(1000, run).await?);
    }
    let list = async |_| {
        ensure!(api.get("/v1/workflows").await["workflows"][999].is_object(), "workflows are missing");
        Ok(())
    };
    report("the list of those", median(5, list).await?);
    Ok(())
}

async fn many_organizations(dev: &Dev) -> anyhow::Result<()> {
    let mut apis = Vec::new();
    let create = async |number| {
        let created = post(&dev.api, "/v1/orgs", json!({ "name": format!("org{number}") })).await;
        apis.push(Api::new(&dev.api.url, created["apiKey"].as_str().unwrap_or_default()));
        Ok(())
    };
    report("making each of 100 organizations", median(100, create).await?);
    for api in &apis {
        deploy(api, ["own".to_owned()].into_iter()).await?;
    }
    let run = async |number: usize| echo(&apis[number % apis.len()], "own", &json!(number)).await;
    report("a run of each of those in turn", median(1000, run).await?);
    let before = dev.cpu();
    let started_at = Instant::now();
    tokio::time::sleep(RATE_TIME).await;
    let share = (dev.cpu() - before).div_duration_f64(started_at.elapsed()) * 100.0;
    println!("{share:>9.1} %   of a core when all are idle, in {} MiB", mebibytes(dev.resident_bytes()));
    Ok(())
}
