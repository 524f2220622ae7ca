//! Dealing with the signals that ended runs have left unread. The scheduler knows only which runs those are, so this
//! reads their histories and tells it what the signals are.
//!
//! Every ingress does it, since the scheduler takes each step only once. One of them is told of new leftovers at once.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use stepwell_ambient::HashMap;
use stepwell_bus::{blobs, persist, records};
use stepwell_context::{SignalOutcome, SortedSignal, inheritance_due, next_input, sort_signals, with_inheritance};
use stepwell_model::action::{Evidence, NotDone};
use stepwell_model::{
    Code, Document, Fact, FactKind, GetLeftovers, LeftoverLetter, LeftoverStep, Leftovers, Name, NextRun, PAGE_BYTES,
    Refusal, RunId, SettleLeftovers, Timestamp, Value, codec, label, pieces,
};
use tokio::sync::Notify;

use crate::{Ingress, Tenant};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Each has its whole history in memory meanwhile.
const RUNS_AT_ONCE: usize = 4;

/// Wakes the worker of an organization that has new leftovers.
#[derive(Default)]
pub(crate) struct Wakers(Mutex<HashMap<Name, Arc<Notify>>>);

impl Wakers {
    pub fn of(&self, organization: &Name) -> Arc<Notify> {
        self.0.lock().entry(organization.clone()).or_default().clone()
    }
}

pub(crate) async fn serve(ingress: Arc<Ingress>, tenant: Tenant) {
    let waker = ingress.leftovers.of(&tenant.organization);
    loop {
        persist("deal with the unread signals of ended runs", || settle_all(&ingress, &tenant)).await;
        tokio::time::timeout(LOOK_EVERY, waker.notified()).await.ok();
    }
}

/// A run whose leftovers cannot be dealt with now does not hold up the others.
async fn settle_all(ingress: &Ingress, tenant: &Tenant) -> Result<()> {
    let (mut after, mut outcome) = (None, Ok(()));
    loop {
        // A scheduler of an older release does not know the question.
        let get = GetLeftovers { organization: tenant.organization.clone(), after };
        let page = tenant.link.send(get).await.unwrap_or_default();
        let Some(last) = page.last() else { return outcome };
        after = Some(last.run);
        let mut results =
            stream::iter(page).map(|leftovers| settle(ingress, tenant, leftovers)).buffer_unordered(RUNS_AT_ONCE);
        while let Some(result) = results.next().await {
            outcome = outcome.and(result);
        }
    }
}

async fn settle(ingress: &Ingress, tenant: &Tenant, mut leftovers: Leftovers) -> Result<()> {
    let (run, history) = (leftovers.run, whole_history(ingress, tenant, leftovers.run).await?);
    // After NATS has lost its data, the store can have the note of an end that it does not have.
    let has_ended = history.iter().any(|fact| fact.kind == FactKind::SignalsLeft);
    let signals = if has_ended { sort_signals(&history) } else { Vec::new() };

    if leftovers.next_run == NextRun::Due {
        let mut begin = None;
        if let Some((start, body)) = next_input(&signals) {
            begin = Some((start, input_of(ingress, tenant, body).await?));
        }
        match send(ingress, tenant, run, LeftoverStep::Begin(begin)).await? {
            Some(now) => leftovers = now,
            None => return Ok(()),
        }
    }

    let letters: Vec<_> = signals.iter().filter_map(|signal| letter(&leftovers, &history, signal)).collect();
    let mut from = leftovers.letters as usize;
    loop {
        let rest = letters.get(from..).unwrap_or_default();
        // Each letter also gets the workflow id and a few names.
        let weight = |letter: &LeftoverLetter| codec::length(letter) + codec::length(&leftovers);
        let page = pieces(rest, PAGE_BYTES, weight).next().unwrap_or_default();
        let step =
            LeftoverStep::Letters { from: from as u32, letters: page.to_vec(), is_last: page.len() == rest.len() };
        match send(ingress, tenant, run, step).await? {
            // Otherwise the scheduler has gone back to an earlier state, and the next round starts from that.
            Some(now) if now.next_run == leftovers.next_run => from = now.letters as usize,
            _ => return Ok(()),
        }
    }
}

/// The input is the signal's own value, even if that is a reference, with the fields that templates read.
async fn input_of(ingress: &Ingress, tenant: &Tenant, body: Value) -> Result<Document> {
    // A run whose input is lost fails and says so, and the signals behind it move on.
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

/// With what the run had yet to copy from the runs before it when it ended.
async fn whole_history(ingress: &Ingress, tenant: &Tenant, run: RunId) -> Result<Vec<Fact>> {
    let (mut histories, mut next) = (Vec::new(), Some(run));
    while let Some(run) = next {
        let history = records::history_from(&ingress.bus, &tenant.link, run, 0).await?;
        next = inheritance_due(&history).map(|inherits| inherits.from);
        histories.push(history);
    }
    Ok(with_inheritance(histories, Timestamp::now()))
}

/// Gives nothing if there is no more to do for now.
async fn send(ingress: &Ingress, tenant: &Tenant, run: RunId, step: LeftoverStep) -> Result<Option<Leftovers>> {
    let Tenant { organization, link } = tenant;
    let mut settle = SettleLeftovers { organization: organization.clone(), run, evidence: Evidence::default(), step };
    let mut asked = None;
    loop {
        match link.send(settle.clone()).await? {
            Ok(leftovers) => return Ok(leftovers),
            // The same question again means that the store is behind, and haste would not help.
            Err(NotDone::LookUp(wanted)) if asked.as_ref() != Some(&wanted) => {
                let questions = std::slice::from_ref(&wanted);
                settle.evidence = ingress.look_up(link.shard(), organization, questions).await?.remove(0);
                asked = Some(wanted);
            }
            Err(_) => return Ok(None),
        }
    }
}

/// Nothing for a signal that was read, or that the next run has.
fn letter(leftovers: &Leftovers, history: &[Fact], sorted: &SortedSignal) -> Option<LeftoverLetter> {
    let (run, signal) = (leftovers.run, sorted.signal);
    let why = match (sorted.outcome, &leftovers.next_run) {
        (SignalOutcome::NextRun { .. }, NextRun::Refused(reason)) => {
            return Some(LeftoverLetter { signal: signal.clone(), reason: reason.clone(), goes_with_reset: false });
        }
        (SignalOutcome::Read | SignalOutcome::NextRun { .. }, _) => return None,
        (SignalOutcome::Unread, _) => "",
        (SignalOutcome::NeverRead, _) => "; an earlier run had left it unread too, so no further run is started for it",
        (SignalOutcome::UsedAsInput, _) => {
            "; it was the input of a run that may have changed something, so no further run is started for it"
        }
    };
    let FactKind::Ended(ending) = &history.last()?.kind else { return None };
    let message =
        format!("run {run} ended as {} without reading the signal {:?}{why}", label(ending.status()), signal.name);
    let reason = Refusal::new(Code::SignalUnread, message).about(run);
    Some(LeftoverLetter { signal: signal.clone(), reason, goes_with_reset: true })
}
