//! Checks the invariants that must hold once every run has ended.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context as _, Result, ensure};
use stepwell_model::{Code, Ending, HistoryEvent, HistoryEventKind, InboxMessage, Origin, RunId, StepEvent};
use stepwell_store::Store;

use crate::audit::{Audit, AuditedRun, Guarantee};
use crate::ledger::Ledger;
use crate::world::world;

/// Checks that everything which callers were told has happened, and has happened only once.
pub fn check_guarantees(audit: &Audit) -> Result<()> {
    let events = || audit.runs.values().flat_map(|audited| &audited.events).map(|event| &event.kind);
    let successors: BTreeSet<&RunId> = events()
        .filter_map(|kind| if let HistoryEventKind::SuccessorStarted(next) = kind { Some(next) } else { None })
        .collect();
    let first_runs = audit.runs.values().filter(|audited| !successors.contains(&audited.run.id));
    let started = once_each("started a run", first_runs.filter_map(|audited| cause(audit, audited)))?;
    let signals = events().filter_map(|kind| match kind {
        HistoryEventKind::MessageReceived(message) if let InboxMessage::Signal(signal) = &**message => {
            Some(audit.json(&signal.body).as_str()?.to_owned())
        }
        _ => None,
    });
    let arrived = once_each("arrived as a signal", signals)?;
    for (at, guarantee) in &audit.guarantees {
        // The caller got its response at `at`, and the commit was made some time before.
        let may_be_lost = audit.losses.iter().any(|(from, _)| at >= from);
        let is_fulfilled = match guarantee {
            Guarantee::Run(id) => audit.runs.contains_key(id),
            Guarantee::Started(tag) => started.contains(tag),
            Guarantee::Triggered(tag) => started.contains(tag) || audit.wipes.iter().any(|wipe| at <= wipe),
            Guarantee::Signal(tag) => arrived.contains(tag),
            Guarantee::Item { .. } => continue,
        };
        ensure!(is_fulfilled || may_be_lost, "{guarantee:?} was promised at {at:?}, and is lost");
    }
    Ok(())
}

/// Checks that each side effect which was booked without a definite response appears among a run's unknown effects.
pub fn check_unknown_effects(audit: &Audit, ledger: &Ledger) -> Result<()> {
    let shown = audit.runs.values().flat_map(|audited| audited.run.unknown_effects());
    let shown = Vec::from_iter(shown.filter_map(|(_, effect)| effect.request.as_deref()));
    if audit.has_lost_data {
        return Ok(());
    }
    for path in &ledger.in_doubt {
        ensure!(shown.iter().any(|request| request.ends_with(path)), "no run shows {path} among its unknown effects");
    }
    Ok(())
}

/// Returns the tag or the scheduled time that started a run. No other first run may have the same cause.
fn cause(audit: &Audit, audited: &AuditedRun) -> Option<String> {
    match audited.run.origin {
        Origin::Rerun => None,
        Origin::Schedule => Some(audit.json(audited.acceptance().source.trigger.as_ref()?)["scheduledAt"].to_string()),
        _ => Some(audited.input["tag"].as_str()?.to_owned()),
    }
}

fn once_each(what: &str, all: impl Iterator<Item = String>) -> Result<BTreeSet<String>> {
    let mut seen = BTreeSet::new();
    for item in all {
        ensure!(seen.insert(item.clone()), "{item} has {what} twice");
    }
    Ok(seen)
}

/// Checks that a run failed only for an expected reason, that its output matches its history, and that it read no
/// signal twice.
pub fn check_ending(audit: &Audit, audited: &AuditedRun) -> Result<()> {
    let id = audited.run.id;
    match audited.run.ending().context("it is open")? {
        Ending::Completed(Some(output)) => {
            for (step, returned) in serde_json::from_value::<BTreeMap<String, u64>>(audit.json(output))? {
                ensure!(
                    audit.result(id, &step) == Some(returned),
                    "its code was given {returned} by {step}, unlike its history"
                );
            }
        }
        Ending::Failed(error) => {
            let has_reason = match error.code {
                Code::WorkerStopped => audit.executors_had_faults || error.message.contains("went silent"),
                Code::ProgressUnknown => audit.has_lost_data,
                Code::WorkflowFailed => error.message.starts_with("as planned"),
                // The other codes are errors of steps, which a plan may rethrow.
                code => {
                    !matches!(code, Code::Nondeterminism | Code::NeverSettles | Code::InvalidValue | Code::HistoryLimit)
                }
            };
            ensure!(has_reason, "it failed with {:?}: {}", error.code, error.message);
        }
        _ => {}
    }
    let signals_read = audited.finishes().filter(|(step, _)| step.name == "ping");
    let signals_read =
        signals_read.filter_map(|(_, finish)| Some(audit.json(finish.outcome.as_ref().ok()?.as_ref()?).to_string()));
    once_each("been read", signals_read).map(drop)
}

/// Returns how often runs of this workflow have incremented the counter in its `state`.
pub fn increments(audit: &Audit, workflow: &str) -> u64 {
    let events =
        audit.runs.values().filter(|audited| audited.run.workflow == workflow).flat_map(|audited| &audited.events);
    let is_increment = |event: &&HistoryEvent| match &event.kind {
        HistoryEventKind::Step { step, event: StepEvent::Finished(finish) } => {
            step.name.starts_with("count-") && finish.outcome.is_ok()
        }
        _ => false,
    };
    events.filter(is_increment).count() as u64
}

/// Checks that the store has each run exactly as the journal has it.
pub async fn check_store(store: &dyn Store) -> Result<()> {
    let all = world(|world| {
        Vec::from_iter(world.audit.runs.values().map(|audited| (audited.run.clone(), audited.events.clone())))
    });
    let stored = store.runs(all.iter().map(|(run, _)| run.id).collect()).await?;
    for ((run, events), stored) in all.into_iter().zip(stored) {
        ensure!(stored.as_ref() == Some(&run), "the store has {stored:?}, and the journal {run:?}");
        let mut history = Vec::new();
        while let page @ [_, ..] = &store.history(run.id, history.len() as u32).await?[..] {
            history.extend_from_slice(page);
        }
        ensure!(history == events, "the store has another history of run {}", run.id);
    }
    Ok(())
}
