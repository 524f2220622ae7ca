//! Turns a dispatch message into a claimed run with its whole history.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_nats::jetstream::AckKind;
use futures_util::future::join_all;
use stepwell_bus::blobs::Lost;
use stepwell_bus::nats::Delivery;
use stepwell_bus::retry_forever;
use stepwell_model::messages::{Claim, Claimed, Dispatch, Grant, SecretRead};
use stepwell_model::{HistoryEvent, HistoryEventKind, Holder, Timestamp, codec};

use crate::cache::CachedRun;
use crate::drive::Driver;
use crate::executor::Executor;
use crate::hosted::HostedRun;
use crate::load;
use crate::report::Reporter;
use crate::stored::load_or_release;
use crate::unacked::acknowledge;

/// How soon a dispatch is redelivered while the run's holder is only suspected of having stopped.
const REDELIVERY_DELAY: Duration = Duration::from_millis(500);

pub(crate) async fn handle(executor: &Arc<Executor>, Delivery { message, reply, .. }: Delivery) {
    let bus = &executor.bus;
    let Ok(dispatch) = codec::decode::<Dispatch>(&message.payload) else {
        return acknowledge(bus, reply, AckKind::Term).await;
    };
    if executor.unacked.insert(bus, dispatch, reply, message.sequence).await {
        let ack = claim_and_execute(executor, dispatch).await;
        executor.unacked.finish(bus, dispatch, ack).await;
    }
}

pub(crate) async fn claim_and_execute(executor: &Arc<Executor>, mut dispatch: Dispatch) -> AckKind {
    let holder = Holder {
        executor: executor.bus.node,
        ticket: executor.tickets.fetch_add(1, Relaxed),
        edition: Holder::EDITION,
    };
    let link = executor.links.to(dispatch.shard);
    let mut exclusive = false;
    let mailbox = executor.mailboxes.open(dispatch.run);
    let cached = executor.cache.take(dispatch.run);
    let from = cached.as_ref().map_or(0, |cached| cached.events_read);
    loop {
        let Some(permit) = executor.draining.run_until_cancelled(executor.execution.acquire(exclusive)).await else {
            return AckKind::Nak(None);
        };
        match retry_forever("claim a run", || {
            link.send(Claim { pool: executor.pool.clone(), dispatch, holder, exclusive, from })
        })
        .await
        {
            Claimed::Granted(grant) => {
                let mut reporter = Reporter::new(link, dispatch.run, holder);
                let claim = grant.claim;
                match load_or_release(&executor.draining, prepare(executor, &reporter, grant, cached)).await {
                    Ok((hosted, events_read, inherited)) => {
                        let driver =
                            Driver::new(executor, reporter, &hosted, mailbox.waker.clone(), claim, events_read);
                        driver.run(hosted, inherited, permit).await;
                    }
                    Err(last) => _ = reporter.send(vec![HistoryEvent { at: Timestamp::now(), kind: last }]).await,
                }
                return AckKind::Ack;
            }
            Claimed::OnlyExclusive(next) => {
                dispatch = next;
                exclusive = true;
            }
            Claimed::StillHeld => return AckKind::Nak(Some(REDELIVERY_DELAY)),
            Claimed::Gone => {
                // This dispatch may be stale, and the run's next dispatch may still arrive.
                if let Some(cached) = cached {
                    executor.cache.put(dispatch.run, cached);
                }
                return AckKind::Ack;
            }
        }
    }
}

/// Resumes the cached run, or loads the run from its history. Also returns the number of history events that were read,
/// and the events that the run inherits.
async fn prepare(
    executor: &Executor,
    reporter: &Reporter,
    grant: Grant,
    cached: Option<CachedRun>,
) -> Result<(HostedRun, u32, Vec<HistoryEvent>), Lost> {
    let Reporter { link, run, .. } = reporter;
    let mut page = Some(grant.history);
    if let Some(CachedRun { mut hosted, claim, events_read }) = cached {
        let new_events = load::history(executor, link, *run, events_read, page.take()).await?;
        let is_cached_here = |event: &HistoryEvent| matches!(&event.kind, HistoryEventKind::Suspended(wait) if wait.cached_by == Some(executor.bus.node));
        // The cached code matches the history only if this executor suspended the run under the previous claim.
        if claim + 1 == grant.claim && new_events.iter().any(is_cached_here) {
            let events_read = events_read + new_events.len() as u32;
            hosted.resume();
            hosted.context.lock().receive(new_events);
            return Ok((hosted, events_read, Vec::new()));
        }
        hosted.release_guest();
    }
    let history = load::history(executor, link, *run, 0, page).await?;
    let events_read = history.len() as u32;
    let (hosted, inherited) =
        load::hosted_run(executor, link, *run, history, (grant.code, grant.read_only, grant.step_defaults)).await?;
    let names = hosted.context.lock().secrets_read();
    for secret in join_all(names.into_iter().map(|name| reporter.secret(name))).await {
        if let SecretRead::Value(secret) = secret {
            hosted.context.lock().hide(&secret);
        }
    }
    Ok((hosted, events_read, inherited))
}
