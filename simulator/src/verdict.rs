//! What must hold once every run has ended.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context as _, Result, ensure};
use stepwell_model::{Arrival, Code, Ending, Fact, FactKind, Origin, RunId, StepFact};
use stepwell_store::Store;

use crate::books::{Book, Books, Promise};
use crate::ledger::Ledger;
use crate::world::world;

/// Each promise is kept, and kept once.
pub fn promises(books: &Books) -> Result<()> {
    let facts = || books.runs.values().flat_map(|book| &book.facts).map(|fact| &fact.kind);
    let followers: BTreeSet<&RunId> =
        facts().filter_map(|kind| if let FactKind::Followed(next) = kind { Some(next) } else { None }).collect();
    let first_runs = books.runs.values().filter(|book| !followers.contains(&book.run.id));
    let started = once_each("started a run", first_runs.filter_map(|book| cause(books, book)))?;
    let signals = facts().filter_map(|kind| match kind {
        FactKind::Arrived(arrival) if let Arrival::Signal(signal) = &**arrival => {
            Some(books.json(&signal.body).as_str()?.to_owned())
        }
        _ => None,
    });
    let arrived = once_each("arrived as a signal", signals)?;
    for (at, promise) in &books.promises {
        // It was answered then, and committed some time before.
        let may_be_lost = books.losses.iter().any(|(from, _)| at >= from);
        let is_kept = match promise {
            Promise::Run(id) => books.runs.contains_key(id),
            Promise::Started(tag) => started.contains(tag),
            Promise::Triggered(tag) => started.contains(tag) || books.wipes.iter().any(|wipe| at <= wipe),
            Promise::Signal(tag) => arrived.contains(tag),
            Promise::Item { .. } => continue,
        };
        ensure!(is_kept || may_be_lost, "{promise:?} was promised at {at:?}, and is lost");
    }
    Ok(())
}

/// Whoever was told nothing definite about a change that was booked must be able to find it.
pub fn doubts_are_shown(books: &Books, ledger: &Ledger) -> Result<()> {
    let shown = books.runs.values().flat_map(|book| book.run.unknown_effects());
    let shown = Vec::from_iter(shown.filter_map(|(_, effect)| effect.request.as_deref()));
    for path in ledger.in_doubt.iter().filter(|_| !books.has_lost_data) {
        ensure!(shown.iter().any(|request| request.ends_with(path)), "no run shows {path} among its unknown effects");
    }
    Ok(())
}

fn cause(books: &Books, book: &Book) -> Option<String> {
    match book.run.origin {
        Origin::Rerun => None,
        Origin::Schedule => Some(books.json(book.acceptance().source.trigger.as_ref()?)["scheduledAt"].to_string()),
        _ => Some(book.input["tag"].as_str()?.to_owned()),
    }
}

fn once_each(what: &str, all: impl Iterator<Item = String>) -> Result<BTreeSet<String>> {
    let mut seen = BTreeSet::new();
    for item in all {
        ensure!(seen.insert(item.clone()), "{item} has {what} twice");
    }
    Ok(seen)
}

/// A run fails only for a reason, and what it returns is what its history says.
pub fn ending(books: &Books, book: &Book) -> Result<()> {
    let id = book.run.id;
    match book.run.ending().context("it is open")? {
        Ending::Completed(Some(output)) => {
            for (step, given) in serde_json::from_value::<BTreeMap<String, u64>>(books.json(output))? {
                ensure!(
                    books.result(id, &step) == Some(given),
                    "its code was given {given} by {step}, unlike its history"
                );
            }
        }
        Ending::Failed(error) => {
            let has_reason = match error.code {
                Code::WorkerStopped => books.executors_were_harmed || error.message.contains("went silent"),
                Code::ProgressUnknown => books.has_lost_data,
                Code::WorkflowFailed => error.message.starts_with("as planned"),
                // These are the errors of steps, which a plan may let through.
                code => {
                    !matches!(code, Code::Nondeterminism | Code::NeverSettles | Code::InvalidValue | Code::HistoryLimit)
                }
            };
            ensure!(has_reason, "it failed with {:?}: {}", error.code, error.message);
        }
        _ => {}
    }
    let taken = book.finishes().filter(|(step, _)| step.name == "ping");
    let taken = taken.filter_map(|(_, finish)| Some(books.json(finish.outcome.as_ref().ok()?.as_ref()?).to_string()));
    once_each("been read", taken).map(drop)
}

/// How often runs of this workflow have added to its `state`.
pub fn increments(books: &Books, workflow: &str) -> u64 {
    let facts = books.runs.values().filter(|book| book.run.workflow == workflow).flat_map(|book| &book.facts);
    let adds = |fact: &&Fact| matches!(&fact.kind, FactKind::Step(step, StepFact::Finished(finish)) if step.name.starts_with("count-") && finish.outcome.is_ok());
    facts.filter(adds).count() as u64
}

/// The store has each run just as the journal has.
pub async fn records(store: &dyn Store) -> Result<()> {
    let all =
        world(|world| Vec::from_iter(world.books.runs.values().map(|book| (book.run.clone(), book.facts.clone()))));
    let stored = store.runs(all.iter().map(|(run, _)| run.id).collect()).await?;
    for ((run, facts), stored) in all.into_iter().zip(stored) {
        ensure!(stored.as_ref() == Some(&run), "the store has {stored:?}, and the journal {run:?}");
        let mut history = Vec::new();
        while let page @ [_, ..] = &store.history(run.id, history.len() as u32).await?[..] {
            history.extend_from_slice(page);
        }
        ensure!(history == facts, "the store has another history of run {}", run.id);
    }
    Ok(())
}
