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
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard};

use crate::drive::Driver;
use crate::guest::Guest;
use crate::held::acknowledge;
use crate::kept::KeptRun;
use crate::report::Reporter;
use crate::stored::patiently;
use crate::{Executor, load};

/// How soon a dispatch comes round again while its holder is only suspected.
const ASK_AGAIN: Duration = Duration::from_millis(500);

/// A run's place among the others in this process.
pub(crate) enum Company {
    Shared(#[expect(dead_code, reason = "it is held, not read")] OwnedRwLockReadGuard<()>),
    Alone(OwnedRwLockWriteGuard<()>),
}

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
    let (link, mut alone) = (executor.links.to(dispatch.shard), false);
    let (mailbox, kept) = (executor.mailboxes.open(dispatch.run), executor.kept.take(dispatch.run));
    let from = kept.as_ref().map_or(0, |kept| kept.read);
    loop {
        let Some(company) = executor.draining.run_until_cancelled(join(executor, alone)).await else {
            return AckKind::Nak(None);
        };
        match persist("claim a run", || link.send(Claim { pool: executor.pool.clone(), dispatch, holder, alone, from }))
            .await
        {
            Claimed::Granted(grant) => {
                let (mut reporter, claim) = (Reporter::new(link, dispatch.run, holder), grant.claim);
                match patiently(executor, prepare(executor, &reporter, grant, kept)).await {
                    Ok((guest, read, inherited)) => {
                        let driver = Driver::new(executor, reporter, &guest, mailbox.bell.clone(), (claim, read));
                        driver.run(guest, inherited, company).await;
                    }
                    Err(last) => _ = reporter.send(vec![Fact { at: Timestamp::now(), kind: last }]).await,
                }
                return AckKind::Ack;
            }
            Claimed::OnlyAlone(next) => (dispatch, alone) = (next, true),
            Claimed::StillHeld => return AckKind::Nak(Some(ASK_AGAIN)),
            Claimed::Gone => {
                // The dispatch may be an old one, with the next yet to come.
                kept.into_iter().for_each(|kept| executor.kept.put(dispatch.run, kept));
                return AckKind::Ack;
            }
        }
    }
}

async fn join(executor: &Executor, alone: bool) -> Company {
    if !alone {
        return Company::Shared(executor.company.clone().read_owned().await);
    }
    executor.wanting_solitude.fetch_add(1, Relaxed);
    let guard = executor.company.clone().write_owned().await;
    executor.wanting_solitude.fetch_sub(1, Relaxed);
    Company::Alone(guard)
}

/// Also gives how much of the history was read, and the facts that the run inherits.
async fn prepare(
    executor: &Executor,
    reporter: &Reporter,
    grant: Grant,
    kept: Option<KeptRun>,
) -> Result<(Guest, u32, Vec<Fact>), Lost> {
    let (Reporter { link, run, .. }, mut page) = (reporter, Some(grant.history));
    if let Some(KeptRun { mut guest, claim, read }) = kept {
        let since = load::history(executor, link, *run, read, page.take()).await?;
        let is_ours =
            |fact: &Fact| matches!(&fact.kind, FactKind::Suspended(wait) if wait.kept_by == Some(executor.bus.node));
        // Otherwise the history went another way than the code did.
        if claim + 1 == grant.claim && since.iter().any(is_ours) {
            let read = read + since.len() as u32;
            guest.resume();
            guest.context.lock().hear(since);
            return Ok((guest, read, Vec::new()));
        }
        guest.dismiss();
    }
    let history = load::history(executor, link, *run, 0, page).await?;
    let read = history.len() as u32;
    let (guest, inherited) =
        load::guest(executor, link, *run, history, (grant.code, grant.read_only, grant.step_defaults)).await?;
    let names = guest.context.lock().secrets_read();
    for secret in join_all(names.into_iter().map(|name| reporter.secret(name))).await {
        if let SecretRead::Value(secret) = secret {
            guest.context.lock().hide(&secret);
        }
    }
    Ok((guest, read, inherited))
}
