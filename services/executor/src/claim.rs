//! From a dispatch message to a claimed run with its whole history.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_nats::jetstream::AckKind;
use futures_util::future::join_all;
use stepwell_bus::blobs::Lost;
use stepwell_bus::nats::Delivery;
use stepwell_bus::persist;
use stepwell_model::access::SecretRead;
use stepwell_model::command::{Claim, Claimed, Dispatch, Grant};
use stepwell_model::{Fact, FactKind, Holder, Timestamp, codec};

use crate::cache::CachedRun;
use crate::drive::Driver;
use crate::executor::Executor;
use crate::held::acknowledge;
use crate::hosted::HostedRun;
use crate::load;
use crate::report::Reporter;
use crate::stored::load_or_release;

/// How soon a dispatch comes round again while its holder is only suspected.
const ASK_AGAIN: Duration = Duration::from_millis(500);

pub(crate) async fn handle(executor: &Arc<Executor>, Delivery { message, reply, .. }: Delivery) {
    let bus = &executor.bus;
    let Ok(dispatch) = codec::decode::<Dispatch>(&message.payload) else {
        return acknowledge(bus, reply, AckKind::Term).await;
    };
    if executor.held.insert(bus, dispatch, reply, message.sequence).await {
        let ack = claim_and_execute(executor, dispatch).await;
        executor.held.finish(bus, dispatch, ack).await;
    }
}

pub(crate) async fn claim_and_execute(executor: &Arc<Executor>, mut dispatch: Dispatch) -> AckKind {
    let holder = Holder {
        executor: executor.bus.node,
        ticket: executor.tickets.fetch_add(1, Relaxed),
        edition: Holder::EDITION,
    };
    let (link, mut exclusive) = (executor.links.to(dispatch.shard), false);
    let (mailbox, cached) = (executor.mailboxes.open(dispatch.run), executor.cache.take(dispatch.run));
    let from = cached.as_ref().map_or(0, |cached| cached.read);
    loop {
        let Some(permit) = executor.draining.run_until_cancelled(executor.execution.acquire(exclusive)).await else {
            return AckKind::Nak(None);
        };
        match persist("claim a run", || {
            link.send(Claim { pool: executor.pool.clone(), dispatch, holder, alone: exclusive, from })
        })
        .await
        {
            Claimed::Granted(grant) => {
                let (mut reporter, claim) = (Reporter::new(link, dispatch.run, holder), grant.claim);
                match load_or_release(&executor.draining, prepare(executor, &reporter, grant, cached)).await {
                    Ok((hosted, read, inherited)) => {
                        let driver = Driver::new(executor, reporter, &hosted, mailbox.waker.clone(), (claim, read));
                        driver.run(hosted, inherited, permit).await;
                    }
                    Err(last) => _ = reporter.send(vec![Fact { at: Timestamp::now(), kind: last }]).await,
                }
                return AckKind::Ack;
            }
            Claimed::OnlyAlone(next) => (dispatch, exclusive) = (next, true),
            Claimed::StillHeld => return AckKind::Nak(Some(ASK_AGAIN)),
            Claimed::Gone => {
                // The dispatch may be an old one, with the next yet to come.
                if let Some(cached) = cached {
                    executor.cache.put(dispatch.run, cached);
                }
                return AckKind::Ack;
            }
        }
    }
}

/// Also gives how much of the history was read, and the facts that the run inherits.
async fn prepare(
    executor: &Executor,
    reporter: &Reporter,
    grant: Grant,
    cached: Option<CachedRun>,
) -> Result<(HostedRun, u32, Vec<Fact>), Lost> {
    let (Reporter { link, run, .. }, mut page) = (reporter, Some(grant.history));
    if let Some(CachedRun { mut hosted, claim, read }) = cached {
        let since = load::history(executor, link, *run, read, page.take()).await?;
        let is_ours =
            |fact: &Fact| matches!(&fact.kind, FactKind::Suspended(wait) if wait.kept_by == Some(executor.bus.node));
        // Otherwise the history went another way than the code did.
        if claim + 1 == grant.claim && since.iter().any(is_ours) {
            let read = read + since.len() as u32;
            hosted.resume();
            hosted.context.lock().receive(since);
            return Ok((hosted, read, Vec::new()));
        }
        hosted.dismiss();
    }
    let history = load::history(executor, link, *run, 0, page).await?;
    let read = history.len() as u32;
    let (hosted, inherited) =
        load::hosted_run(executor, link, *run, history, (grant.code, grant.read_only, grant.step_defaults)).await?;
    let names = hosted.context.lock().secrets_read();
    for secret in join_all(names.into_iter().map(|name| reporter.secret(name))).await {
        if let SecretRead::Value(secret) = secret {
            hosted.context.lock().hide(&secret);
        }
    }
    Ok((hosted, read, inherited))
}
