//! Settles the signals that ended runs have left unread. The scheduler knows only which runs have such signals, so this
//! module reads the histories of those runs and sends the signals to the scheduler.
//!
//! Every ingress does this work, which is safe because the scheduler applies each step only once. One ingress is
//! notified as soon as there are new unread signals.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use stepwell_ambient::HashMap;
use stepwell_bus::{blobs, records, retry_forever};
use stepwell_context::{SignalOutcome, SortedSignal, inheritance_due, next_input, sort_signals, with_inheritance};
use stepwell_model::messages::{GetUnreadSignals, SettleUnreadSignals, UndeliveredSignal, UnreadSignalsStep};
use stepwell_model::{
    Code, Document, HistoryEvent, HistoryEventKind, LookupResult, Name, NextRun, PAGE_BYTES, Refusal, Rejection, RunId,
    Timestamp, UnreadSignals, Value, codec, label, pieces,
};
use tokio::sync::Notify;

use crate::{Ingress, Tenant};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The number of runs that are settled concurrently. It is small because each run's whole history is in memory.
const CONCURRENT_RUNS_MAX: usize = 4;

/// Wakes the worker of an organization that has new unread signals.
#[derive(Default)]
pub(crate) struct Wakers(Mutex<HashMap<Name, Arc<Notify>>>);

impl Wakers {
    pub fn of(&self, organization: &Name) -> Arc<Notify> {
        self.0.lock().entry(organization.clone()).or_default().clone()
    }
}

pub(crate) async fn serve(ingress: Arc<Ingress>, tenant: Tenant) {
    let waker = ingress.unread_signals.of(&tenant.organization);
    loop {
        retry_forever("deal with the unread signals of ended runs", || settle_all(&ingress, &tenant)).await;
        tokio::time::timeout(POLL_INTERVAL, waker.notified()).await.ok();
    }
}

/// Settles the unread signals of all ended runs. An error for one run does not delay the other runs.
async fn settle_all(ingress: &Ingress, tenant: &Tenant) -> Result<()> {
    let mut after = None;
    let mut outcome = Ok(());
    loop {
        // A scheduler of an older release does not know this command.
        let get = GetUnreadSignals { organization: tenant.organization.clone(), after };
        let page = tenant.link.send(get).await.unwrap_or_default();
        let Some(last) = page.last() else { return outcome };
        after = Some(last.run);
        let mut results = stream::iter(page)
            .map(|unread_signals| settle(ingress, tenant, unread_signals))
            .buffer_unordered(CONCURRENT_RUNS_MAX);
        while let Some(result) = results.next().await {
            outcome = outcome.and(result);
        }
    }
}

async fn settle(ingress: &Ingress, tenant: &Tenant, mut unread_signals: UnreadSignals) -> Result<()> {
    let run = unread_signals.run;
    let history = whole_history(ingress, tenant, run).await?;
    // After NATS has lost its data, the store can list a run as having unread signals although the stored history lacks
    // the run's end.
    let has_ended = history.iter().any(|event| event.kind == HistoryEventKind::SignalsLeftUnread);
    let signals = if has_ended { sort_signals(&history) } else { Vec::new() };

    if unread_signals.next_run == NextRun::Due {
        let mut next_start = None;
        if let Some((start, body)) = next_input(&signals) {
            next_start = Some((start, input_of(ingress, tenant, body).await?));
        }
        match send(ingress, tenant, run, UnreadSignalsStep::StartNextRun(next_start)).await? {
            Some(now) => unread_signals = now,
            None => return Ok(()),
        }
    }

    let letters: Vec<_> = signals.iter().filter_map(|signal| letter(&unread_signals, &history, signal)).collect();
    let mut from = unread_signals.letters as usize;
    loop {
        let rest = letters.get(from..).unwrap_or_default();
        // The scheduler adds the workflow id and a few names to each dead letter.
        let weight = |letter: &UndeliveredSignal| codec::length(letter) + codec::length(&unread_signals);
        let page = pieces(rest, PAGE_BYTES, weight).next().unwrap_or_default();
        let step =
            UnreadSignalsStep::Letters { from: from as u32, letters: page.to_vec(), is_last: page.len() == rest.len() };
        match send(ingress, tenant, run, step).await? {
            // If the next run differs, the scheduler has reverted to an earlier state, and the next round starts from
            // that state.
            Some(now) if now.next_run == unread_signals.next_run => from = now.letters as usize,
            _ => return Ok(()),
        }
    }
}

/// Returns the input of the next run. The input is the signal's own value, even if that is a blob reference, together
/// with the fields that templates read.
async fn input_of(ingress: &Ingress, tenant: &Tenant, body: Value) -> Result<Document> {
    // A run whose input is lost fails with an error that says so, and the later signals are still delivered.
    let Some(json) = blobs::unless_lost(blobs::resolve(&ingress.bus, &tenant.organization, &body).await)? else {
        return Ok(Document { value: body, outline: None });
    };
    let mut input = Document::new(json);
    if input.value != body {
        input.keep_readable();
        input.value = body;
    }
    Ok(input)
}

/// Returns the run's history, including the events that it had not yet inherited from earlier runs when it ended.
async fn whole_history(ingress: &Ingress, tenant: &Tenant, run: RunId) -> Result<Vec<HistoryEvent>> {
    let mut histories = Vec::new();
    let mut next = Some(run);
    while let Some(run) = next {
        let history = records::history_from(&ingress.bus, &tenant.link, run, 0).await?;
        next = inheritance_due(&history).map(|inherits| inherits.from);
        histories.push(history);
    }
    Ok(with_inheritance(histories, Timestamp::now()))
}

/// Sends one step to the scheduler and returns the new state. Returns `None` if there is no more to do for now.
async fn send(
    ingress: &Ingress,
    tenant: &Tenant,
    run: RunId,
    step: UnreadSignalsStep,
) -> Result<Option<UnreadSignals>> {
    let Tenant { organization, link } = tenant;
    let mut settle =
        SettleUnreadSignals { organization: organization.clone(), run, lookup_result: LookupResult::default(), step };
    let mut previous_request = None;
    loop {
        match link.send(settle.clone()).await? {
            Ok(unread_signals) => return Ok(unread_signals),
            // A repeated lookup request means that the store is behind, so an immediate retry would not help.
            Err(Rejection::LookUp(request)) if previous_request.as_ref() != Some(&request) => {
                let requests = std::slice::from_ref(&request);
                settle.lookup_result = ingress.look_up(link.shard(), organization, requests).await?.remove(0);
                previous_request = Some(request);
            }
            Err(_) => return Ok(None),
        }
    }
}

/// Returns the dead letter for a signal, or `None` if the signal was read or was passed to the next run.
fn letter(
    unread_signals: &UnreadSignals,
    history: &[HistoryEvent],
    sorted: &SortedSignal,
) -> Option<UndeliveredSignal> {
    let run = unread_signals.run;
    let signal = sorted.signal;
    let why = match (sorted.outcome, &unread_signals.next_run) {
        (SignalOutcome::NextRun { .. }, NextRun::Refused(reason)) => {
            return Some(UndeliveredSignal { signal: signal.clone(), reason: reason.clone(), goes_with_reset: false });
        }
        (SignalOutcome::Read | SignalOutcome::NextRun { .. }, _) => return None,
        (SignalOutcome::Unread, _) => "",
        (SignalOutcome::NeverRead, _) => "; an earlier run had left it unread too, so no further run is started for it",
        (SignalOutcome::UsedAsInput, _) => {
            "; it was the input of a run that may have changed something, so no further run is started for it"
        }
    };
    let HistoryEventKind::Ended(ending) = &history.last()?.kind else { return None };
    let message =
        format!("run {run} ended as {} without reading the signal {:?}{why}", label(ending.status()), signal.name);
    let reason = Refusal::new(Code::SignalUnread, message).about(run);
    Some(UndeliveredSignal { signal: signal.clone(), reason, goes_with_reset: true })
}
