//! Checks the engine's records against what it has reported to its callers, and against what the ledger has received.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;
use stepwell_model::{RunId, Timestamp};
use stepwell_testbed::Ledger;

use crate::traffic::Observations;

/// The concurrency limit of the workflow `guarded`.
const LIMIT: i32 = 5;
/// A wipe also loses the triggers that were still waiting in NATS. Under this traffic, a trigger waits for less than
/// this time.
const TRIGGER_WAIT: Duration = Duration::from_secs(1);

pub struct Record {
    id: RunId,
    /// The name from the run's memo, or `None` if the run's code never started.
    name: Option<String>,
    status: String,
    error: Option<String>,
    restarts: u64,
}

impl Record {
    pub fn of(run: Value) -> Self {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        Self {
            id: serde_json::from_value(run["id"].clone()).expect("a run has an id"),
            name: text(&run["memo"]["name"]),
            status: text(&run["status"]).unwrap_or_default(),
            error: text(&run["error"]["code"]),
            restarts: run["restarts"].as_u64().unwrap_or(0),
        }
    }
}

/// Checks the invariants, and returns the number of restarts.
pub fn verify(
    runs: &[Record],
    observations: &Observations,
    ledger: &Ledger,
    lost: Option<Range<Timestamp>>,
) -> Result<u64> {
    let by_id: HashMap<RunId, &Record> = runs.iter().map(|run| (run.id, run)).collect();
    let mut names = HashSet::new();
    let mut unknown = 0;
    let mut failed = 0;
    // A guarded run adds 1 at the time of its first request, and subtracts 1 at the time of its last request.
    let mut concurrency_changes = Vec::new();
    for Record { id, name, status, error, .. } in runs {
        match (&**status, error.as_deref()) {
            ("completed" | "terminated", _) => {}
            // Three executors in a row were killed while they held this run.
            ("failed", Some("WORKER_STOPPED")) => failed += 1,
            ("failed", Some("PROGRESS_UNKNOWN")) if lost.is_some() => failed += 1,
            _ => anyhow::bail!("run {id} is {status}, with the error {error:?}"),
        }
        let Some(name) = name else { continue };
        ensure!(names.insert(name), "{name} started two runs");
        let [payments, confirmations, entries] =
            ["pay", "receipt", "enter"].map(|kind| ledger.received(&format!("/{kind}/{name}")));
        let keys =
            HashSet::<_>::from_iter(confirmations.iter().map(|confirmation| confirmation.header("idempotency-key")));
        ensure!(keys.len() <= 1, "{name} used two keys");
        if status == "completed" {
            let confirmation = confirmations.first().with_context(|| format!("{name} sent no receipt"))?;
            if confirmation.body == "unknown" {
                unknown += 1;
            }
            ensure!(
                confirmation.body == "unknown" || !payments.is_empty(),
                "{name} says that it has paid, and has not"
            );
            if let Some(entry) = entries.first() {
                concurrency_changes.push((entry.at, 1));
                concurrency_changes.push((confirmation.at, -1));
            }
        }
    }
    let twice = ledger.counts().into_iter().find(|(path, count)| path.starts_with("/pay/") && *count > 1);
    ensure!(twice.is_none(), "a payment arrived twice: {twice:?}");

    concurrency_changes.sort();
    let mut concurrency = 0;
    let mut peak_concurrency: Option<i32> = None;
    for (_, change) in &concurrency_changes {
        concurrency += *change;
        peak_concurrency = peak_concurrency.max(Some(concurrency));
    }
    ensure!(peak_concurrency <= Some(LIMIT), "{peak_concurrency:?} runs were inside a limit of {LIMIT}");

    let mut missing = 0;
    for start in &observations.accepted {
        let is_stored = match start.id {
            Some(id) => by_id.contains_key(&id),
            None => names.contains(&start.name),
        };
        if is_stored {
            continue;
        }
        let at = start.at + if start.id.is_some() { Duration::ZERO } else { TRIGGER_WAIT };
        // A trigger whose run failed before its code started has no name by which the run could be found.
        let is_reported = lost.as_ref().is_some_and(|lost| at >= lost.start && start.at <= lost.end);
        ensure!(is_reported, "{} was accepted at {}, and is lost", start.name, start.at);
        missing += 1;
    }
    for (id, status) in &observations.endings {
        let now = by_id.get(id);
        let is_excused = lost.is_some() && now.is_none_or(|run| run.error.as_deref() == Some("PROGRESS_UNKNOWN"));
        ensure!(is_excused || now.is_some_and(|run| run.status == *status), "run {id} was {status}, and is not now");
    }
    let restarts = runs.iter().map(|run| run.restarts).sum();
    println!(
        "{} runs accepted, {missing} lost. No payment arrived twice. {} final statuses checked. At most {} inside the \
         limit of {LIMIT}. {restarts} restarts, {unknown} unknown outcomes, {failed} failed.",
        observations.accepted.len(),
        observations.endings.len(),
        peak_concurrency.unwrap_or(0),
    );
    Ok(restarts)
}
