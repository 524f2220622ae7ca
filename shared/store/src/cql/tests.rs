//! Tests that apply only to the CQL store. The other tests are in the conformance suite.

use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use stepwell_cql_node::{Node, Options, test_url};
use stepwell_model::*;

use super::search::CANDIDATES_MAX;
use super::*;
use crate::samples::*;
use crate::{RunChange, migrate, open};

async fn fresh(url: &str) -> Cql {
    migrate(url).await.unwrap();
    Cql::open(&url.parse().unwrap()).await.unwrap()
}

async fn execute(client: &Client, text: &str) {
    client.query_node(&client.nodes()[0], text).await.unwrap();
}

async fn refusal_of(url: &str) -> String {
    let result = tokio::time::timeout(Duration::from_secs(60), open(url)).await.expect("it waits instead of failing");
    format!("{:#}", result.err().expect("it opens"))
}

/// Returns a completed run with three steps.
fn finished(number: u32, at: Timestamp) -> RunChange {
    let first = accepted(number, "w", at);
    let step = |name: &str| {
        let outcome = Ok(Some(Value::null()));
        let event = StepEvent::Finished(StepResult {
            kind: StepKind::Run,
            attempt: 1,
            started_at: at,
            outcome,
            busy_micros: 0,
            writes: vec![],
        });
        HistoryEventKind::Step { step: StepId { name: name.into(), occurrence: 1, undo: false }, event }
    };
    let claimed = HistoryEventKind::Claimed(Holder { executor: NodeId(1), ticket: 1, edition: Holder::EDITION });
    let rest = then(
        &first.run,
        vec![claimed, step("a"), step("b"), step("c"), HistoryEventKind::Ended(Ending::Completed(None))],
    );
    RunChange { run: rest.run, events: [first.events, rest.events].concat() }
}

#[tokio::test]
async fn a_search_for_something_rare_stops_and_continues() {
    let Some(url) = test_url() else { return };
    let store = fresh(&url).await;
    let mut changes: Vec<RunChange> =
        (0..CANDIDATES_MAX as u32 + 50).map(|number| finished(number, time(number))).collect();
    // The rare runs are the last candidate of the first page, the first of the second page, and the oldest run.
    for index in [50, 49, 0] {
        changes[index].run.version = "rare".into();
    }
    let runs = write_runs(&store, changes).await;
    let rare = RunFilter { version: Some("rare".into()), ..RunFilter::default() };
    assert_eq!(pages(&store, 10, &rare).await, [vec![runs[50].clone()], vec![runs[49].clone(), runs[0].clone()]]);
    assert!(pages(&store, 500, &RunFilter::default()).await.concat() == newest_first(runs));
}

#[tokio::test]
async fn full_stripes_roll_over_and_are_read_as_one_list() {
    let Some(url) = test_url() else { return };
    let mut store = fresh(&url).await;
    store.open_stripes.rows_max = 10;
    let mut runs = Vec::new();
    // Each batch is written twice, so that some entries are in two stripes.
    for numbers in [0..3, 3..7, 7..40] {
        runs.extend(write_runs(&store, numbers.map(|number| accepted(number, "w", time(number % 7))).collect()).await);
    }
    let select = store.client.prepare("SELECT stripe FROM $.list_entries").await.unwrap();
    let mut stripes: Vec<_> = store.client.rows::<(i64,)>(&select, ()).try_collect().await.unwrap();
    stripes.sort();
    assert_eq!(stripes.chunk_by(PartialEq::eq).map(<[_]>::len).max(), Some(10));
    assert_eq!(pages(&store, 6, &RunFilter::default()).await.concat(), newest_first(runs));
}

#[tokio::test]
async fn a_write_that_fails_early_leaves_record_and_checkpoint_alone() {
    let Some(url) = test_url() else { return };
    let store = fresh(&url).await;
    execute(&store.client, "DROP TABLE $.workflow_ids").await;
    let checkpoint = Checkpoint { position: Position::default().next(), at: time(0) };
    let batch = Batch { checkpoint, runs: vec![finished(1, time(0))], ..Batch::default() };
    assert!(store.write(Arc::new(batch)).await.is_err());
    assert_eq!(store.run(id(1)).await.unwrap(), None);
    assert_eq!(store.checkpoint(0).await.unwrap(), Checkpoint::default());
    assert_eq!(pages(&store, 9, &RunFilter::default()).await, [[]]);
}

#[tokio::test]
async fn only_the_schema_of_this_release_is_opened() {
    let Some(url) = test_url() else { return };
    assert!(refusal_of(&url).await.contains("run `stepwell migrate`"));
    let store = fresh(&url).await;

    // This is the state that a migration leaves when it is killed midway.
    execute(&store.client, "DELETE FROM $.migrations WHERE version = 1").await;
    execute(&store.client, "DROP TABLE $.dead_letters").await;
    assert!(refusal_of(&url).await.contains("run `stepwell migrate`"));
    assert_eq!(migrate(&url).await.unwrap(), (0, 1));
    open(&url).await.unwrap();

    execute(&store.client, "INSERT INTO $.migrations (version) VALUES (99)").await;
    assert!(refusal_of(&url).await.contains("upgrade Stepwell"));
    assert!(migrate(&url).await.unwrap_err().to_string().contains("upgrade Stepwell"));
}

#[tokio::test]
async fn migrations_may_run_at_once() {
    let Some(url) = test_url() else { return };
    for versions in futures_util::future::join_all([(); 3].map(|()| migrate(&url))).await {
        assert_eq!(versions.unwrap().1, 1);
    }
    let store = open(&url).await.unwrap();
    let runs = write_runs(&*store, vec![finished(1, time(0))]).await;
    assert_eq!(pages(&*store, 9, &RunFilter::default()).await, [runs]);
}

/// These checks share one test, because a node takes seconds to start.
#[tokio::test(flavor = "multi_thread")]
async fn a_secure_node_is_checked_and_its_outages_are_survived() {
    if let Err(why) = stepwell_cql_node::available() {
        return stepwell_cql_node::skip(&why);
    }
    let mut node = Node::start(Options { secure: true, ..Options::default() }).unwrap();
    let url = node.url("records");
    let store = fresh(&url).await;
    let findings = store.diagnose().await.unwrap();
    assert!(findings.iter().all(|finding| finding.ok), "{findings:?}");
    assert!(findings[0].message.ends_with("is batch") && findings[1].message.ends_with("1, on 1 node"));

    execute(&store.client, "CREATE ROLE other WITH LOGIN = true AND PASSWORD = 'p@ss/w:rd'").await;
    let with_credentials = |credentials| url.replace("cassandra:cassandra@", credentials);
    open(&with_credentials("other:p%40ss%2Fw%3Ard@")).await.unwrap();
    let refusal = refusal_of(&with_credentials("other:secret@")).await;
    assert!(refusal.contains("refused the user or password") && !refusal.contains("secret"), "{refusal}");
    assert!(refusal_of(&with_credentials("")).await.contains("demands credentials"));
    assert!(refusal_of(&format!("{url}&datacenter=elsewhere")).await.contains("no node in the URL's datacenter"));

    let stranger = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&stranger, rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap().cert.pem()).unwrap();
    let (plain, _) = url.split_once('?').unwrap();
    assert!(refusal_of(&format!("{plain}?ca={}", stranger.path().display())).await.contains("is not trusted"));
    assert!(refusal_of(&format!("{plain}?tls=true")).await.contains("is not trusted"));

    let mut runs = write_runs(&store, vec![finished(1, time(1))]).await;
    node.kill();
    assert!(store.checkpoint(0).await.is_err());
    let opening = tokio::spawn(async move { open(&url).await.map(drop) });
    node.restart().unwrap();
    runs.push(write_soon(&store, finished(2, time(2))).await);
    opening.await.unwrap().unwrap();

    let pid = Pid::from_raw(node.id() as i32).unwrap();
    kill_process(pid, Signal::STOP).unwrap();
    while store.checkpoint(0).await.is_ok() {}
    kill_process(pid, Signal::CONT).unwrap();
    runs.push(write_soon(&store, finished(3, time(3))).await);
    assert_eq!(pages(&store, 9, &RunFilter::default()).await, [newest_first(runs)]);
}

async fn write_soon(store: &Cql, change: RunChange) -> Run {
    let deadline = Instant::now() + Duration::from_secs(5);
    let batch = Arc::new(Batch { runs: vec![change], ..Batch::default() });
    while let Err(error) = store.write(batch.clone()).await {
        assert!(Instant::now() < deadline, "the store does not recover: {error:#}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    batch.runs[0].run.clone()
}

#[tokio::test]
async fn expired_runs_leave_no_rows() {
    let Some(url) = test_url() else { return };
    let (store, now) = (fresh(&url).await, Timestamp::now());
    let open = write_runs(&store, vec![accepted(1, "w", now), finished(2, now), finished(7, now)]).await.remove(0);
    let rows_after = async |days: u32| {
        // The second round finds that the minutes which the first round cleaned up are empty.
        for _ in 0..2 {
            crate::sweep(&store, Retention::default(), now + days * DAY).await.unwrap();
        }
        let mut counts = Vec::new();
        for table in ["runs", "workflow_ids", "list_entries", "list_stripes", "list_days", "chore_minutes"] {
            let rows =
                store.client.query_node(&store.client.nodes()[0], &format!("SELECT * FROM $.{table}")).await.unwrap();
            counts.push(rows.into_rows_result().unwrap().rows_num());
        }
        counts
    };
    assert_eq!(rows_after(36).await, [1, 1, 2, 2, 2, 1]);
    write_runs(&store, vec![then(&open, vec![failed()])]).await;
    assert_eq!(rows_after(80).await, [0; 6]);
}
