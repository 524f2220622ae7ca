//! Sends items to `workflows/collector.ts`, and checks what happened to them and to all other signals.
//!
//! The check knows none of the engine's rules about inboxes. Once every run has ended, each accepted signal must have
//! been read by workflow code or be a dead letter. It may be read again only if a person asked for that.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use async_nats::HeaderMap;
use async_nats::header::NATS_MESSAGE_ID;
use serde_json::{Value, json};
use stepwell_bus::nats::Nats;
use stepwell_bus::subjects;
use stepwell_model::{HistoryEventKind, Origin, RunId, StepEvent, StepKind, StepResult};
use tokio::task::JoinSet;

use crate::audit::{Audit, Guarantee};
use crate::client::{ORGANIZATION, get, post};
use crate::connection::Connection;
use crate::random;
use crate::world::world;

/// Sends items in half of the simulations. The items come in bursts, so that runs end with some of them unread.
pub fn send_items(callers: &mut JoinSet<()>, nats: Connection, within_millis: u64) {
    for burst in 0..random::pick(&[0, 0, 1, 3]) {
        let delay = Duration::from_millis(random::below(within_millis));
        callers.spawn(async move {
            tokio::time::sleep(delay).await;
            let key = random::below(2);
            for number in 0..=random::below(6) {
                send_item(format!("item-{burst}-{number}"), key, nats).await;
                interact(key).await;
            }
        });
    }
}

async fn send_item(tag: String, key: u64, nats: Connection) {
    let item = json!({
        "item": tag,
        "key": key,
        "reads": random::below(4),
        "ms": 1 + random::millis(1500),
        "ends": random::pick(&["return", "return", "fail", "continue"]),
        "padding": "x".repeat(if random::one_in(12) { 40_000 } else { 0 }),
    });
    let event = random::pick(&["item", "item", "item", "note"]);
    let transport = random::below(5);
    let is_accepted = match transport {
        0 => post(&format!("/v1/workflow-ids/collector-{key}/signals/item"), item).await.0 == 202,
        1 | 2 => post(&format!("/v1/events/{event}"), item).await.0 == 202,
        _ => {
            let subject = subjects::triggers(ORGANIZATION) + event;
            let mut headers = HeaderMap::new();
            headers.insert(NATS_MESSAGE_ID, tag.as_str());
            while nats.store(subject.clone().into(), headers.clone(), item.to_string().into()).await.is_err() {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            true
        }
    };
    if is_accepted {
        world(|world| world.audit.add_guarantee(Guarantee::Item { tag, by_nats: transport > 2 }));
    }
}

async fn interact(key: u64) {
    match random::below(12) {
        0..3 => {
            random::sleep(2000).await;
            let verb = random::pick(&["terminate", "cancel", "reset", "reset"]);
            post(&format!("/v1/workflow-ids/collector-{key}/{verb}"), json!({})).await;
        }
        3 | 4 => {
            random::sleep(2000).await;
            let letters = dead_letters().await;
            let of_items = Vec::from_iter(letters.iter().filter(|letter| letter["workflow"] == "collector"));
            if !of_items.is_empty()
                && let Some(id) = random::pick(&of_items)["id"].as_str()
            {
                post(&format!("/v1/dead-letters/{id}/replay"), json!({})).await;
            }
        }
        _ => {}
    }
}

async fn dead_letters() -> Vec<Value> {
    get("/v1/dead-letters?limit=1000").await.1["deadLetters"].as_array().cloned().unwrap_or_default()
}

/// Returns the tag of a signal. An item has its tag in a field, and the body of any other signal is its tag.
fn tag_of(body: &Value) -> Option<String> {
    body.as_str().or(body["item"].as_str()).map(str::to_owned)
}

/// What happened to one signal.
#[derive(Debug, Default)]
struct SignalOutcome {
    read_by: Vec<RunId>,
    /// The number of dead letters that still wait for a replay, for a signal that had reached a run.
    letters: usize,
    replays: usize,
    /// Like `letters` and `replays`, but for an event that reached no run. If a publisher repeats such an event, the
    /// repeat counts as a new event.
    refusals: usize,
    replayed_refusals: usize,
}

/// Checks that no signal was lost or handled twice. The engine must be idle.
pub async fn check_signals() -> Result<()> {
    let letters = dead_letters().await;
    world(|world| {
        let outcomes = signal_outcomes(&world.audit, &letters);
        for outcome in outcomes.values() {
            let what = match outcome {
                SignalOutcome { replays: 1.., .. } => "signal replayed",
                SignalOutcome { letters: 1.., .. } => "signal dead letter",
                _ => "signal read",
            };
            world.count(what);
        }
        if letters.iter().any(|letter| letter["body"].is_null()) {
            // The tag is in the body, so it is impossible to tell which item that dead letter stands for.
            ensure!(world.audit.has_lost_data, "a dead letter has lost its body");
        } else {
            nothing_is_lost(&world.audit, &outcomes)?;
        }
        for (tag, outcome) in &outcomes {
            ensure!(
                world.audit.has_lost_data || is_handled_once(&world.audit, outcome),
                "{tag} is doubled: {outcome:?}"
            );
        }
        Ok(())
    })
}

fn signal_outcomes(audit: &Audit, letters: &[Value]) -> BTreeMap<String, SignalOutcome> {
    let mut outcomes = BTreeMap::<String, SignalOutcome>::new();
    for (id, audited) in &audit.runs {
        // Inherited results are not counted, because the code read those signals in the earlier run.
        for event in &audited.events {
            if let HistoryEventKind::Step { event: StepEvent::Finished(finish), .. } = &event.kind
                && let StepResult { kind: StepKind::WaitForSignal, outcome: Ok(Some(body)), .. } = finish
                && let Some(tag) = tag_of(&audit.json(body))
            {
                outcomes.entry(tag).or_default().read_by.push(*id);
            }
        }
    }
    for letter in letters {
        let body = serde_json::from_str(letter["body"].as_str().unwrap_or_default()).unwrap_or_default();
        if let Some(tag) = tag_of(&body) {
            let outcome = outcomes.entry(tag).or_default();
            match (letter["runId"].is_string(), letter["replayed"].is_null()) {
                (true, true) => outcome.letters += 1,
                (true, false) => outcome.replays += 1,
                (false, true) => outcome.refusals += 1,
                (false, false) => outcome.replayed_refusals += 1,
            }
        }
    }
    outcomes
}

fn nothing_is_lost(audit: &Audit, outcomes: &BTreeMap<String, SignalOutcome>) -> Result<()> {
    let is_accounted_for = |tag: &String| {
        // If the replay was lost with NATS's data, the signal was lost with it.
        let counts = |outcome: &SignalOutcome| {
            outcome.letters + outcome.refusals + outcome.read_by.len() > 0 || audit.has_lost_data
        };
        outcomes.get(tag).is_some_and(counts)
    };
    for (at, guarantee) in &audit.guarantees {
        let (tag, by_nats) = match guarantee {
            Guarantee::Signal(tag) => (tag, false),
            Guarantee::Item { tag, by_nats } => (tag, *by_nats),
            _ => continue,
        };
        let may_be_lost =
            audit.losses.iter().any(|(from, _)| at >= from) || (by_nats && audit.wipes.iter().any(|wipe| at <= wipe));
        ensure!(
            may_be_lost || is_accounted_for(tag),
            "{tag} was accepted at {at:?}, and is neither read nor a dead letter"
        );
    }
    // Workflows send signals too.
    for audited in audit.runs.values() {
        for event in &audited.events {
            if let HistoryEventKind::MessageReceived(message) = &event.kind
                && let stepwell_model::InboxMessage::Signal(signal) = &**message
                && let Some(tag) = tag_of(&audit.json(&signal.body))
            {
                ensure!(
                    is_accounted_for(&tag),
                    "{tag} reached run {}, and is neither read nor a dead letter",
                    audited.run.id
                );
            }
        }
    }
    Ok(())
}

/// Returns whether the signal was handled no more often than allowed. A run that descends from a reset may read a
/// signal that an earlier run has read. If it does not, the signal can become a dead letter although it was read.
fn is_handled_once(audit: &Audit, outcome: &SignalOutcome) -> bool {
    let earlier = |id: RunId| {
        let previous = |id: &RunId| audit.runs.get(id)?.run.parameters().previous_run;
        std::iter::successors(previous(&id), previous)
    };
    let repeats_a_reader = |id: RunId| {
        audit.runs[&id].run.origin == Origin::Rerun && earlier(id).any(|before| outcome.read_by.contains(&before))
    };
    let resets = audit.runs.values().map(|audited| &audited.run).filter(|run| run.parameters().original_run.is_some());
    let resets_of_readers = resets.filter(|run| repeats_a_reader(run.id)).count();
    let first_reads = outcome.read_by.iter().filter(|id| !repeats_a_reader(**id)).count();
    let replayed_again = outcome.replays.min(resets_of_readers);
    let sent = 1 + outcome.replayed_refusals;
    first_reads <= sent + replayed_again && first_reads + outcome.letters <= sent + resets_of_readers
}
