//! Sends items to `workflows/collector.ts`, and judges what became of them and of all other signals.
//!
//! The judgement knows none of the engine's rules about inboxes. Once every run has ended, whatever was accepted must
//! have been read by workflow code or be a dead letter, and it may be read again only if a person asked for that.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use async_nats::HeaderMap;
use async_nats::header::NATS_MESSAGE_ID;
use serde_json::{Value, json};
use stepwell_bus::nats::Nats;
use stepwell_bus::subjects;
use stepwell_model::{FactKind, Finish, Origin, RunId, StepFact, StepKind};
use tokio::task::JoinSet;

use crate::books::{Books, Promise};
use crate::client::{ORGANIZATION, get, post};
use crate::connection::Connection;
use crate::dice;
use crate::world::world;

/// Half of the simulations have items. They come in bursts, so that runs end with some of them unread.
pub fn send_items(callers: &mut JoinSet<()>, nats: Connection, within_millis: u64) {
    for burst in 0..dice::pick(&[0, 0, 1, 3]) {
        let delay = Duration::from_millis(dice::below(within_millis));
        callers.spawn(async move {
            tokio::time::sleep(delay).await;
            let key = dice::below(2);
            for number in 0..=dice::below(6) {
                send_item(format!("item-{burst}-{number}"), key, nats).await;
                meddle(key).await;
            }
        });
    }
}

async fn send_item(tag: String, key: u64, nats: Connection) {
    let item = json!({
        "item": tag,
        "key": key,
        "reads": dice::below(4),
        "ms": 1 + dice::millis(1500),
        "ends": dice::pick(&["return", "return", "fail", "continue"]),
        "padding": "x".repeat(if dice::one_in(12) { 40_000 } else { 0 }),
    });
    let (event, way) = (dice::pick(&["item", "item", "item", "note"]), dice::below(5));
    let is_accepted = match way {
        0 => post(&format!("/v1/workflow-ids/collector-{key}/signals/item"), item).await.0 == 202,
        1 | 2 => post(&format!("/v1/events/{event}"), item).await.0 == 202,
        _ => {
            let (subject, mut headers) = (subjects::triggers(ORGANIZATION) + event, HeaderMap::new());
            headers.insert(NATS_MESSAGE_ID, tag.as_str());
            while nats.store(subject.clone().into(), headers.clone(), item.to_string().into()).await.is_err() {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            true
        }
    };
    if is_accepted {
        world(|world| world.books.promise(Promise::Item { tag, by_nats: way > 2 }));
    }
}

async fn meddle(key: u64) {
    match dice::below(12) {
        0..3 => {
            dice::pause(2000).await;
            let verb = dice::pick(&["terminate", "cancel", "reset", "reset"]);
            post(&format!("/v1/workflow-ids/collector-{key}/{verb}"), json!({})).await;
        }
        3 | 4 => {
            dice::pause(2000).await;
            let letters = dead_letters().await;
            let of_items = Vec::from_iter(letters.iter().filter(|letter| letter["workflow"] == "collector"));
            if let Some(id) = (!of_items.is_empty()).then(|| dice::pick(&of_items)).and_then(|it| it["id"].as_str()) {
                post(&format!("/v1/dead-letters/{id}/replay"), json!({})).await;
            }
        }
        _ => {}
    }
}

async fn dead_letters() -> Vec<Value> {
    get("/v1/dead-letters?limit=1000").await.1["deadLetters"].as_array().cloned().unwrap_or_default()
}

/// An item has its tag in a field, and any other signal is its tag.
fn tag_of(body: &Value) -> Option<String> {
    body.as_str().or(body["item"].as_str()).map(str::to_owned)
}

#[derive(Debug, Default)]
struct Fate {
    read_by: Vec<RunId>,
    /// Dead letters that still wait for a replay, of signals that a run has had.
    letters: usize,
    replays: usize,
    /// The same two for events that reached no run. A publisher's repeat of such an event counts as a new one.
    refusals: usize,
    replayed_refusals: usize,
}

/// For when the engine is at rest.
pub async fn judge() -> Result<()> {
    let letters = dead_letters().await;
    world(|world| {
        let fates = fates(&world.books, &letters);
        for fate in fates.values() {
            let what = match fate {
                Fate { replays: 1.., .. } => "signal replayed",
                Fate { letters: 1.., .. } => "signal dead letter",
                _ => "signal read",
            };
            world.count(what);
        }
        if letters.iter().any(|letter| letter["body"].is_null()) {
            // The tag is in the body, so there is no telling which item that letter stands for.
            ensure!(world.books.has_lost_data, "a dead letter has lost its body");
        } else {
            nothing_is_lost(&world.books, &fates)?;
        }
        fates.iter().try_for_each(|(tag, fate)| {
            ensure!(world.books.has_lost_data || is_handled_once(&world.books, fate), "{tag} is doubled: {fate:?}");
            Ok(())
        })
    })
}

fn fates(books: &Books, letters: &[Value]) -> BTreeMap<String, Fate> {
    let mut fates = BTreeMap::<String, Fate>::new();
    for (id, book) in &books.runs {
        // A result that a reset has kept is not among these, since its code got it in the earlier run.
        for fact in &book.facts {
            if let FactKind::Step(_, StepFact::Finished(finish)) = &fact.kind
                && let Finish { kind: StepKind::WaitForSignal, outcome: Ok(Some(body)), .. } = finish
                && let Some(tag) = tag_of(&books.json(body))
            {
                fates.entry(tag).or_default().read_by.push(*id);
            }
        }
    }
    for letter in letters {
        let body = serde_json::from_str(letter["body"].as_str().unwrap_or_default()).unwrap_or_default();
        if let Some(tag) = tag_of(&body) {
            let fate = fates.entry(tag).or_default();
            match (letter["runId"].is_string(), letter["replayed"].is_null()) {
                (true, true) => fate.letters += 1,
                (true, false) => fate.replays += 1,
                (false, true) => fate.refusals += 1,
                (false, false) => fate.replayed_refusals += 1,
            }
        }
    }
    fates
}

fn nothing_is_lost(books: &Books, fates: &BTreeMap<String, Fate>) -> Result<()> {
    let is_kept = |tag: &String| {
        // If the replay was lost with NATS's data, the signal was lost with it.
        let counts = |fate: &Fate| fate.letters + fate.refusals + fate.read_by.len() > 0 || books.has_lost_data;
        fates.get(tag).is_some_and(counts)
    };
    for (at, promise) in &books.promises {
        let (tag, by_nats) = match promise {
            Promise::Signal(tag) => (tag, false),
            Promise::Item { tag, by_nats } => (tag, *by_nats),
            _ => continue,
        };
        let may_be_lost =
            books.losses.iter().any(|(from, _)| at >= from) || (by_nats && books.wipes.iter().any(|wipe| at <= wipe));
        ensure!(may_be_lost || is_kept(tag), "{tag} was accepted at {at:?}, and is neither read nor a dead letter");
    }
    // Workflows send signals too.
    for book in books.runs.values() {
        for fact in &book.facts {
            if let FactKind::Arrived(arrival) = &fact.kind
                && let stepwell_model::Arrival::Signal(signal) = &**arrival
                && let Some(tag) = tag_of(&books.json(&signal.body))
            {
                ensure!(is_kept(&tag), "{tag} reached run {}, and is neither read nor a dead letter", book.run.id);
            }
        }
    }
    Ok(())
}

/// A run that stems from a reset may read again what a run before it has read. If it does not, the signal can become a
/// dead letter although it was read.
fn is_handled_once(books: &Books, fate: &Fate) -> bool {
    let earlier = |id: RunId| {
        let previous = |id: &RunId| books.runs.get(id)?.run.terms().previous_run;
        std::iter::successors(previous(&id), previous)
    };
    let repeats_a_reader = |id: RunId| {
        books.runs[&id].run.origin == Origin::Rerun && earlier(id).any(|before| fate.read_by.contains(&before))
    };
    let resets = books.runs.values().map(|book| &book.run).filter(|run| run.terms().original_run.is_some());
    let resets_of_readers = resets.filter(|run| repeats_a_reader(run.id)).count();
    let first_reads = fate.read_by.iter().filter(|id| !repeats_a_reader(**id)).count();
    let replayed_again = fate.replays.min(resets_of_readers);
    let sent = 1 + fate.replayed_refusals;
    first_reads <= sent + replayed_again && first_reads + fate.letters <= sent + resets_of_readers
}
