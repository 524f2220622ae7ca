//! Drives the Rust SDK in the scenarios of cli/tests/e2e/sdks.rs.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::value::RawValue;
use serde_json::{Value, json};
use stepwell_sdk::{Client, Environment, Error, Filter, StartOptions, Target, Task, TaskError, Worker};
use tokio::signal::unix::{SignalKind, signal};

async fn flaky(task: Task, (): ()) -> Result<Option<String>, TaskError> {
    if task.attempt > 1 {
        return Ok(task.progress()?);
    }
    task.set_progress(&task.idempotency_key)?;
    Err(TaskError::retry_after("not yet", Duration::from_millis(1)))
}

async fn hold(task: Task, millis: u64) -> Result<Option<String>, TaskError> {
    if task.attempt > 1 {
        return Ok(task.progress()?);
    }
    task.set_progress(&"held")?;
    if tokio::time::timeout(Duration::from_millis(millis), task.cancelled()).await.is_ok() {
        println!("cancelled {}", task.run_id);
        Err("the task was cancelled")?;
    }
    Ok(Some("done".to_owned()))
}

async fn throw(_: Task, (): ()) -> Result<(), TaskError> {
    panic!("card declined")
}

async fn work(client: Client, concurrency: usize, environment: Environment) -> Result<(), Error> {
    let mut terminated = signal(SignalKind::terminate()).expect("signals can be received");
    Worker::new(client, "jobs")
        .concurrency(concurrency)
        .environment(environment)
        .task("echo", async |_, input: Box<RawValue>| Ok(input))
        .task("flaky", flaky)
        .task("throw", throw)
        .task("refuse", async |_, ()| Err::<(), _>(TaskError::non_retryable("no such user")))
        .task("notJson", async |_, ()| Ok(BTreeMap::from([([1], 1)])))
        .task("huge", async |_, ()| Ok("x".repeat(17 << 20)))
        .task("hold", hold)
        .run(async { _ = terminated.recv().await })
        .await
}

async fn perform(client: &Client, operation: &str, name: &str, value: Value) -> Result<Value, Error> {
    let target = Target::WorkflowId(name);
    let text = value.as_str();
    let approval = async || Ok::<_, Error>(client.approvals(Some(&client.get(target).await?.id)).await?.remove(0).id);
    Ok(match operation {
        "run" => client.run(name, &value, StartOptions::default()).await?,
        "start" => {
            let options = StartOptions {
                workflow_id: Some(name.to_owned()),
                run_timeout: Some(Duration::from_secs(300)),
                ..Default::default()
            };
            json!(client.start("evaluate", &value, options).await?.id)
        }
        "result" => client.wait(target).await?.output()?,
        "signal" => json!(client.signal(target, "go", &value).await?),
        "cancel" => json!(client.cancel(target, text).await?.workflow_id),
        "approve" => json!(client.approve(&approval().await?, text).await?.status),
        "reject" => json!(client.reject(&approval().await?, text).await?.status),
        _ => {
            let filter = Filter { workflow: Some(name), ..Filter::default() };
            client.list_runs(filter, serde_json::from_value(value)?).await?.into_iter().map(|run| run.id).collect()
        }
    })
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::from_env()?;
    let arguments = Vec::from_iter(std::env::args());
    if arguments[1] == "worker" {
        let is_for_tests = arguments.get(3).is_some_and(|environment| environment == "test");
        let environment = if is_for_tests { Environment::Test } else { Environment::Production };
        return Ok(work(client, arguments[2].parse()?, environment).await?);
    }
    let answer = match perform(&client, &arguments[1], &arguments[2], arguments[3].parse()?).await {
        Ok(value) => json!({ "ok": value }),
        Err(Error::AlreadyStarted { run_id, .. }) => json!({ "alreadyStarted": run_id }),
        Err(Error::RunFailed(run)) => json!({ "runFailed": run.status }),
        Err(Error::Refused(refusal)) => json!({ "refused": refusal.code }),
        Err(other) => Err(other)?,
    };
    println!("{answer}");
    Ok(())
}
