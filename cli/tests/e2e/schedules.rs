//! Schedules that tick every second, through kills and a failover.

use serde_json::{Value, json};
use stepwell_model::Timestamp;
use stepwell_testbed::{Api, CommandOutput, Dev, until};

use crate::checks::{dev_with, fields, millis_between, refusal, side_by_side, text};
use crate::{SERVICES, cluster};

/// Returns the source of a module that has one workflow for each of these options.
fn source(options: &[&str]) -> String {
    let define = |options| {
        format!(
            "workflow({{ {options} }}, ({{ input, run, step }}) => ({{ input, ...run.trigger, key: step.idempotencyKey(\"k\") }})),"
        )
    };
    format!(
        "import {{ workflow }} from \"stepwell\";\nexport default [\n{}\n];",
        options.iter().map(define).collect::<Vec<_>>().join("\n")
    )
}

const ALL: &str = r#"name: "all", triggers: [{ name: "s", every: "1s", catchUp: "all", input: { n: 1 } }]"#;
const LATEST: &str = r#"name: "latest", triggers: [{ name: "s", cron: "* * * * * *", timezone: "Europe/Oslo" }]"#;

/// Waits until a tick that is later than now has run, and returns the outputs of the workflow's runs, oldest first.
async fn outputs(api: &Api, workflow: &str) -> Vec<Value> {
    let path = format!("/v1/schedules/{workflow}/s");
    // This read waits for a leader, so that `now` is later than every tick that was missed during a failover.
    api.get(&path).await;
    let now = Timestamp::now();
    let is_later = |time: &str| time.parse::<Timestamp>().unwrap() > now;
    let has_run =
        async || api.read(&path).await.1["lastRun"]["scheduledAt"].as_str().filter(|at| is_later(at)).map(drop);
    until("a new tick has run", has_run).await;
    let mut outputs = Vec::new();
    for run in api.runs(&format!("workflow={workflow}&origin=schedule")).await.iter().rev() {
        assert_eq!(run["originRef"], "s");
        outputs.push(api.output(text(&run["id"])).await);
    }
    outputs
}

/// Returns the milliseconds from each tick that ran to the next.
fn gaps(outputs: &[Value]) -> Vec<u64> {
    outputs.windows(2).map(|pair| millis_between(&pair[0]["scheduledAt"], &pair[1]["scheduledAt"])).collect()
}

async fn have_caught_up(api: &Api) {
    let all = outputs(api, "all").await;
    assert!(all.len() > 3 && gaps(&all).iter().all(|gap| *gap == 1000), "{all:?}");
    assert_eq!(fields(&all[0], &["input", "schedule", "manual"]), json!([{ "n": 1 }, "s", false]));
    assert_ne!(all[0]["key"], all[1]["key"]);

    let latest = gaps(&outputs(api, "latest").await);
    assert!(!latest.contains(&0) && latest.iter().any(|gap| *gap > 1000), "{latest:?}");
    let skipped = api.get("/v1/schedules/latest/s").await["skipped"].as_u64().unwrap();
    assert!(skipped >= latest.iter().map(|gap| gap / 1000 - 1).sum(), "{skipped} {latest:?}");
}

#[tokio::test]
async fn missed_ticks_follow_their_policy_after_a_kill() {
    let mut dev = dev_with(&source(&[ALL, LATEST])).await;
    outputs(&dev.api, "latest").await;
    dev.process.kill();
    let killed = Timestamp::now();
    until("three ticks are missed", async || (Timestamp::now().since(killed).as_secs() >= 3).then_some(())).await;
    dev.restart().await;
    have_caught_up(&dev.api).await;
}

#[tokio::test]
async fn two_schedulers_run_each_tick_once_through_a_failover() {
    let mut cluster = cluster(1, &[]).await;
    cluster.start(&[&SERVICES[..], &["scheduler"]].concat()).await;
    let api = cluster.api();
    api.deploy(&[("ticks.ts", &source(&[ALL, LATEST]))]).await;
    outputs(&api, "latest").await;
    let leader = cluster.leader(0).await;
    cluster.members[leader].process.kill();
    have_caught_up(&api).await;
}

#[tokio::test]
async fn schedules_are_managed() {
    let dev = crate::dev(&[]).await;
    side_by_side!(&dev => from_the_command_line, by_hand_once, by_deploys, under_a_reuse_policy, with_a_fault, in_pages);
}

async fn stepwell(dev: &Dev, line: &str) -> CommandOutput {
    CommandOutput::of(dev.command(), &line.split(' ').collect::<Vec<_>>()).await
}

async fn from_the_command_line(dev: &Dev) {
    dev.api.deploy(&[("latest.ts", &source(&[LATEST]))]).await;
    stepwell(dev, "schedules").await.prints("* * * * * * (Europe/Oslo)");
    stepwell(dev, "workflows").await.prints("* * * * * * (Europe/Oslo)");
    let paused = stepwell(dev, "schedules pause latest --json").await.json();
    assert_eq!(fields(&paused, &["status", "nextTimes"]), json!(["paused", []]));
    let fired = stepwell(dev, "schedules fire latest s").await.out;
    assert_eq!(dev.api.output(fired.trim()).await["manual"], true);
    stepwell(dev, "schedules show latest").await.prints(fired.trim());
    let resumed = stepwell(dev, "schedules resume latest --json").await.json();
    assert_eq!(millis_between(&resumed["nextTimes"][0], &resumed["nextTimes"][4]), 4000);
    outputs(&dev.api, "latest").await;
    stepwell(dev, "schedules show latest other").await.fails("SCHEDULE_NOT_FOUND");
    stepwell(dev, "schedules show hello").await.fails("there is no schedule");
}

async fn by_hand_once(Dev { api, .. }: &Dev) {
    api.deploy(&[("yearly.ts", &source(&[r#"name: "yearly", triggers: [{ name: "s", every: "365d", input: 7 }]"#]))])
        .await;
    let fire = async |key| api.post_json_with_key("/v1/schedules/yearly/s/fire?wait=30s", key, json!({})).await.1;
    let [first, again, other] = [fire("one").await, fire("one").await, fire("other").await];
    assert_eq!((&first["output"]["input"], &first["id"]), (&json!(7), &again["id"]));
    assert_ne!(first["id"], other["id"]);
    assert_eq!(
        refusal(&api.post_json("/v1/schedules/yearly/s/fire", json!({ "input": 1 })).await),
        (400, "INVALID_REQUEST")
    );
}

async fn by_deploys(Dev { api, .. }: &Dev) {
    let deploy = async |triggers: &str| {
        api.deploy(&[("edited.ts", &source(&[&format!(r#"name: "edited", triggers: [{triggers}]"#)]))]).await;
        api.read("/v1/schedules/edited/s").await
    };
    let first = deploy(r#"{ name: "s", every: "1h" }"#).await;
    assert_eq!(deploy(r#"{ event: "e" }, { name: "s", every: 3_600_000 }"#).await, first);
    deploy(r#"{ name: "s", every: "1s", input: "new" }"#).await;
    assert_eq!(outputs(api, "edited").await[0]["input"], "new");
    assert_eq!(refusal(&deploy("").await), (404, "SCHEDULE_NOT_FOUND"));
}

async fn under_a_reuse_policy(Dev { api, .. }: &Dev) {
    let once =
        r#"name: "once", workflowId: "once", reusePolicy: "reject_duplicate", triggers: [{ name: "s", every: "1s" }]"#;
    api.deploy(&[("once.ts", &source(&[once]))]).await;
    let is_refused = async || {
        let schedule = api.get("/v1/schedules/once/s").await;
        schedule["recentSkips"][0]["reason"].as_str()?.contains("reject_duplicate").then_some(())
    };
    until("the policy refuses a tick", is_refused).await;
    assert_eq!(api.runs("workflow=once").await.len(), 1);
}

async fn with_a_fault(dev: &Dev) {
    for (trigger, cause) in [
        (r#"cron: "61 * * * *""#, "is not a cron expression"),
        (r#"cron: "@daily", timezone: "Mars""#, "is not a time zone"),
        (r#"every: "0s""#, "at least 1s"),
    ] {
        let source = source(&[r#"name: "sound""#, &format!(r#"name: "faulty", triggers: [{{ {trigger} }}]"#)]);
        let answer = dev.api.post_json("/v1/deployments", json!({ "files": { "faulty.ts": source } })).await;
        let message = text(&answer.1["error"]["message"]);
        assert!(message.contains("faulty.ts:4:") && message.contains(cause), "{message}");
    }
}

/// Deploys schedules that together are too large for one message, so they must be listed in pages.
async fn in_pages(Dev { api, .. }: &Dev) {
    let triggers = r#"Array.from({ length: 15 }, (_, n) => ({ every: `${n + 1}h`, input: "x".repeat(8000) }))"#;
    for number in 0..10 {
        api.deploy(&[("large.ts", &source(&[&format!(r#"name: "large-{number}", triggers: {triggers}"#)]))]).await;
    }
    for (path, list, field, expected) in [
        ("/v1/schedules", "schedules", "workflow", 150),
        ("/v1/schedules?workflow=large-3", "schedules", "workflow", 15),
        ("/v1/workflows", "workflows", "name", 10),
    ] {
        let listed = api.get(path).await[list].take();
        let large = listed.as_array().unwrap().iter().filter(|item| text(&item[field]).starts_with("large-"));
        assert_eq!(large.count(), expected, "{path}");
    }
}
