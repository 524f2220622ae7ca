//! Holding the engine's records against what it has told its callers, and against what the ledger has received.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;
use stepwell_model::{RunId, Timestamp};
use stepwell_testbed::Ledger;

use crate::traffic::Told;

/// The concurrency of `guarded`.
const LIMIT: i32 = 5;
/// A wipe also takes the triggers that still waited in NATS, which under this traffic is for less than this.
const TRIGGER_WAIT: Duration = Duration::from_secs(1);

pub struct Record {
    id: RunId,
    /// Nothing if its code never began.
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

/// Gives the number of restarts.
pub fn judge(runs: &[Record], told: &Told, ledger: &Ledger, lost: Option<Range<Timestamp>>) -> Result<u64> {
    let by_id: HashMap<RunId, &Record> = runs.iter().map(|run| (run.id, run)).collect();
    let (mut names, mut unknown, mut failed, mut stays) = (HashSet::new(), 0, 0, Vec::new());
    for Record { id, name, status, error, .. } in runs {
        match (&**status, error.as_deref()) {
            ("completed" | "terminated", _) => {}
            // Three executors in a row were killed under it.
            ("failed", Some("WORKER_STOPPED")) => failed += 1,
            ("failed", Some("PROGRESS_UNKNOWN")) if lost.is_some() => failed += 1,
            _ => anyhow::bail!("run {id} is {status}, with the error {error:?}"),
        }
        let Some(name) = name else { continue };
        ensure!(names.insert(name), "{name} started two runs");
        let [payments, receipts, entries] =
            ["pay", "receipt", "enter"].map(|kind| ledger.received(&format!("/{kind}/{name}")));
        let keys = HashSet::<_>::from_iter(receipts.iter().map(|receipt| receipt.header("idempotency-key")));
        ensure!(keys.len() <= 1, "{name} used two keys");
        if status == "completed" {
            let receipt = receipts.first().with_context(|| format!("{name} sent no receipt"))?;
            unknown += usize::from(receipt.body == "unknown");
            ensure!(receipt.body == "unknown" || !payments.is_empty(), "{name} says that it has paid, and has not");
            stays.extend(entries.first().into_iter().flat_map(|entry| [(entry.at, 1), (receipt.at, -1)]));
        }
    }
    let twice = ledger.counts().into_iter().find(|(path, count)| path.starts_with("/pay/") && *count > 1);
    ensure!(twice.is_none(), "a payment arrived twice: {twice:?}");

    stays.sort();
    let at_once =
        stays.iter().scan(0, |inside, (_, change)| Some(*inside + change).inspect(|now| *inside = *now)).max();
    ensure!(at_once <= Some(LIMIT), "{at_once:?} runs were inside a limit of {LIMIT}");

    let mut missing = 0;
    for start in
        told.accepted.iter().filter(|start| !start.id.map_or(names.contains(&start.name), |id| by_id.contains_key(&id)))
    {
        let at = start.at + if start.id.is_some() { Duration::ZERO } else { TRIGGER_WAIT };
        // A trigger whose run failed before its code began has no name to be found by.
        let is_reported = lost.as_ref().is_some_and(|lost| at >= lost.start && start.at <= lost.end);
        ensure!(is_reported, "{} was accepted at {}, and is lost", start.name, start.at);
        missing += 1;
    }
    for (id, status) in &told.endings {
        let now = by_id.get(id);
        let is_excused = lost.is_some() && now.is_none_or(|run| run.error.as_deref() == Some("PROGRESS_UNKNOWN"));
        ensure!(is_excused || now.is_some_and(|run| run.status == *status), "run {id} was {status}, and is not now");
    }
    let restarts = runs.iter().map(|run| run.restarts).sum();
    println!(
        "{} runs accepted, {missing} lost. No payment arrived twice. {} final statuses checked. At most {} inside the \
         limit of {LIMIT}. {restarts} restarts, {unknown} unknown outcomes, {failed} failed.",
        told.accepted.len(),
        told.endings.len(),
        at_once.unwrap_or(0),
    );
    Ok(restarts)
}
