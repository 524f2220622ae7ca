//! Shared helpers, mostly for tests in which many checks use one `stepwell dev` process.

use serde_json::Value;
use stepwell_model::Timestamp;
use stepwell_testbed::{Api, Dev, until};

/// Runs the checks concurrently, and passes the argument to each. A check that fails does not hide other failures.
macro_rules! side_by_side {
    ($argument:expr => $($check:ident),+ $(,)?) => {{
        use futures_util::FutureExt;
        let checks = [$(std::panic::AssertUnwindSafe($check($argument).boxed_local()).catch_unwind()),+];
        let outcomes = futures_util::future::join_all(checks).await.into_iter().zip([$(stringify!($check)),+]);
        let failed: Vec<_> = outcomes.filter_map(|(outcome, name)| outcome.is_err().then_some(name)).collect();
        assert!(failed.is_empty(), "these checks failed: {failed:?}");
    }};
}
pub(crate) use side_by_side;

/// Starts `stepwell dev`, and deploys `source` in addition to the usual workflows.
pub async fn dev_with(source: &str) -> Dev {
    let dev = crate::dev(&[]).await;
    dev.api.deploy(&[("checks.ts", source)]).await;
    dev
}

/// Kills and restarts the engine once the store has caught up with the journal, so that the new scheduler has no closed
/// run in memory.
pub async fn restart_from_the_store(dev: &mut Dev) {
    until("the store has everything", async || {
        dev.api.get("/v1/runs?limit=1").await;
        (dev.api.metric("stepwell_unrecorded_bytes{shard=\"0\"}").await == Some(0.0)).then_some(())
    })
    .await;
    dev.process.kill();
    dev.restart().await;
}

/// Publishes a trigger to NATS, and returns the outcome under which the engine counted it. The outcome is read from
/// metrics, so nothing else may publish meanwhile.
pub async fn publish(dev: &Dev, event: &str, body: Value) -> &'static str {
    let outcomes = ["started", "duplicate", "filtered", "dead_letter"];
    let counts = async || {
        let series = outcomes.map(|outcome| format!("stepwell_triggers_total{{outcome=\"{outcome}\"}}"));
        let counts = futures_util::future::join_all(series.iter().map(|series| dev.api.metric(series))).await;
        counts.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>()
    };
    let (before, subject) = (counts().await, format!("stepwell.trigger.default.{event}"));
    dev.publisher().await.publish(subject, body.to_string().into()).await.unwrap().await.unwrap();
    let risen = async || counts().await.iter().zip(&before).position(|(now, before)| now > before);
    outcomes[until("the message is dealt with", risen).await]
}

pub async fn webhook_url(api: &Api, workflow: &str) -> String {
    text(&api.get(&format!("/v1/workflows/{workflow}")).await["webhookUrl"]).to_owned()
}

/// Waits until exactly `count` runs match the query and all of them have ended. Returns the runs.
pub async fn ended_runs(api: &Api, query: &str, count: usize) -> Vec<Value> {
    let enough = async || Some(api.runs(query).await).filter(|runs| runs.len() >= count);
    let runs = until(&format!("there are {count} runs with {query}"), enough).await;
    assert_eq!(runs.len(), count, "{runs:?}");
    futures_util::future::join_all(runs.iter().map(|run| api.ended(text(&run["id"])))).await
}

/// Returns the status and the error code of a response.
pub fn refusal((status, answer): &(u16, Value)) -> (u16, &str) {
    (*status, answer["error"]["code"].as_str().unwrap_or_default())
}

/// Returns the values of the named fields as a JSON array.
pub fn fields(object: &Value, names: &[&str]) -> Value {
    names.iter().map(|name| object[name].clone()).collect()
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().expect("it is a string")
}

#[track_caller]
pub fn millis_between(earlier: &Value, later: &Value) -> u64 {
    let [earlier, later] = [text(earlier), text(later)].map(|time| time.parse::<Timestamp>().unwrap());
    later.rounded_millis_since(earlier)
}

/// Returns a command for the Python in which `cargo xtask test` has installed the libraries and the SDK, or `None` if
/// the test must be skipped.
pub fn python() -> Option<std::process::Command> {
    let python = std::env::var_os("STEPWELL_TEST_PYTHON").map(std::process::Command::new);
    if python.is_none() {
        stepwell_cql_node::skip("STEPWELL_TEST_PYTHON names no Python; `cargo xtask test` sets one up");
    }
    python
}

/// Passes the API's URL and key to the command in its environment.
pub fn connected(mut command: std::process::Command, api: &Api) -> std::process::Command {
    command.env("STEPWELL_URL", &api.url).env("STEPWELL_API_KEY", &api.key).env("NO_PROXY", "*");
    command
}

pub async fn with_role(api: &Api, role: &str) -> Api {
    Api::new(
        &api.url,
        text(&api.post_json("/v1/keys", serde_json::json!({ "owner": role, "role": role })).await.1["apiKey"]),
    )
}
