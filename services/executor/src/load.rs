//! Loads all that a run's code starts from: its whole history, what it inherits, its input and its program.

use stepwell_bus::blobs::Lost;
use stepwell_bus::link::Link;
use stepwell_bus::records;
use stepwell_context::{RunContext, inheritance_due, inherited, with_inheritance};
use stepwell_model::messages::HistoryPage;
use stepwell_model::{HistoryEvent, HistoryEventKind, Program, RunId, StepDefaults, Timestamp, Value};

use crate::executor::Executor;
use crate::hosted::HostedRun;
use crate::stored::fetch;

/// Reads a run's history from the index `from`. `page` is the scheduler's answer for that index, if the caller already
/// has it.
pub(crate) async fn history(
    executor: &Executor,
    link: &Link,
    run: RunId,
    from: u32,
    page: Option<HistoryPage>,
) -> Result<Vec<HistoryEvent>, Lost> {
    match page {
        Some(page) if page.index == from && page.events.len() == (page.length - from) as usize => Ok(page.events),
        Some(page) => Box::pin(fetch(|| records::history(&executor.bus, link, run, from, Some(page.clone())))).await,
        None => Box::pin(fetch(|| records::history_from(&executor.bus, link, run, from))).await,
    }
}

/// Builds a run from its history. Also returns the inherited events that the history lacked, which the claim's holder
/// must report before any other event.
pub(crate) async fn hosted_run(
    executor: &Executor,
    link: &Link,
    run: RunId,
    mut history: Vec<HistoryEvent>,
    (code, read_only, step_defaults): (Program, bool, Option<StepDefaults>),
) -> Result<(HostedRun, Vec<HistoryEvent>), Lost> {
    let lacking = if inheritance_due(&history).is_some() {
        Box::pin(inherit(executor, link, &history)).await?
    } else {
        Vec::new()
    };
    history.extend_from_slice(&lacking);
    let Some(HistoryEvent { kind: HistoryEventKind::Accepted(accepted), .. }) = history.first() else {
        unreachable!("a history begins with its acceptance")
    };
    let organization = accepted.organization.clone();
    // A child that takes over from another child has a second acceptance among its inherited events.
    let acceptances = history.iter_mut().filter(|event| matches!(event.kind.original(), HistoryEventKind::Accepted(_)));
    for value in acceptances.flat_map(|event| event.kind.values_mut()).collect::<Vec<_>>() {
        if let Value::Blob(blob) = *value {
            *value = Value::Inline(executor.values.get(&executor.bus, &organization, blob).await?);
        }
    }
    let pool = executor.programs.get(&executor.bus, &organization, code).await?;
    let context = RunContext::new(run, history, executor.limits.clone(), read_only, step_defaults);
    Ok((HostedRun::new(context, pool), lacking))
}

/// Returns the inherited events that `own` lacks. The earlier run may have ended before it had copied its own
/// inheritance, so this follows the chain back to a complete history.
async fn inherit(executor: &Executor, link: &Link, own: &[HistoryEvent]) -> Result<Vec<HistoryEvent>, Lost> {
    let mut earlier: Vec<Vec<HistoryEvent>> = Vec::new();
    while let Some(from) = inheritance_due(earlier.last().map_or(own, Vec::as_slice)).map(|inherits| inherits.from) {
        earlier.push(history(executor, link, from, 0, None).await?);
    }
    Ok(inherited(own, &with_inheritance(earlier, Timestamp::now()), Timestamp::now()))
}
