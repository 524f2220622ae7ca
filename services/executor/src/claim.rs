//! From a dispatch message to a claimed run with its whole history.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_nats::jetstream::AckKind;
use parking_lot::Mutex;
use stepwell_bus::blobs::Lost;
use stepwell_bus::{blobs, persist, records};
use stepwell_context::RunContext;
use stepwell_model::command::{Claim, Claimed, Dispatch, Grant};
use stepwell_model::{Fact, FactKind, Holder, Timestamp, Value, codec};
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard};

use crate::drive::Reporter;
use crate::held::{acknowledge, same_message};
use crate::programs::Pool;
use crate::stored::{fetch, patiently};
use crate::{Executor, drive};

/// How soon a dispatch comes round again while its holder is only suspected.
const ASK_AGAIN: Duration = Duration::from_millis(500);

/// A run's place among the others in this process.
pub(crate) enum Company {
    Shared(#[expect(dead_code, reason = "it is held, not read")] OwnedRwLockReadGuard<()>),
    Alone(OwnedRwLockWriteGuard<()>),
}

pub(crate) async fn handle(executor: &Arc<Executor>, message: async_nats::Message) {
    let (bus, Some(reply)) = (&executor.bus, message.reply) else { return };
    let Ok(dispatch) = codec::decode::<Dispatch>(&message.payload) else {
        return acknowledge(bus, reply, AckKind::Term).await;
    };
    if let Some(first) = executor.held.insert(dispatch, reply.clone()) {
        if !same_message(&first, &reply) {
            acknowledge(bus, first, AckKind::Ack).await;
        }
        return;
    }
    let ack = claim_and_execute(executor, dispatch).await;
    executor.held.finish(bus, dispatch, ack).await;
}

async fn claim_and_execute(executor: &Arc<Executor>, mut dispatch: Dispatch) -> AckKind {
    let holder = Holder { executor: executor.bus.node, ticket: executor.tickets.fetch_add(1, Relaxed) };
    let (link, mut alone) = (executor.links.to(dispatch.shard), false);
    loop {
        let Some(company) = executor.draining.run_until_cancelled(join(executor, alone)).await else {
            return AckKind::Nak(None);
        };
        match persist("claim a run", || link.send(Claim { dispatch, holder, alone })).await {
            Claimed::Granted(grant) => {
                execute(executor, Reporter { link, run: dispatch.run, holder, reported: 0 }, grant, company).await;
                return AckKind::Ack;
            }
            Claimed::OnlyAlone(next) => (dispatch, alone) = (next, true),
            Claimed::StillHeld => return AckKind::Nak(Some(ASK_AGAIN)),
            Claimed::Gone => return AckKind::Ack,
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

async fn execute(executor: &Arc<Executor>, mut reporter: Reporter, grant: Grant, company: Company) {
    let (id, read_only) = (reporter.run, grant.read_only);
    let last = match patiently(executor, load(executor, &reporter, grant)).await {
        Ok((program, history)) => {
            let context = Arc::new(Mutex::new(RunContext::new(id, history, executor.limits.clone(), read_only)));
            return drive::run(executor, reporter, context, program, company).await;
        }
        Err(last) => last,
    };
    reporter.send(vec![Fact { at: Timestamp::now(), kind: last }]).await.ok();
}

async fn load(executor: &Executor, reporter: &Reporter, grant: Grant) -> Result<(Arc<Pool>, Vec<Fact>), Lost> {
    let (bus, page) = (&executor.bus, grant.history);
    let mut history = match page.index == 0 && page.facts.len() == page.length as usize {
        true => page.facts,
        false => Box::pin(fetch(|| records::history(bus, &reporter.link, reporter.run, 0, Some(page.clone())))).await?,
    };
    let Some(Fact { kind: FactKind::Accepted(accepted), .. }) = history.first_mut() else {
        unreachable!("a history begins with its acceptance")
    };
    for value in [Some(&mut accepted.input), accepted.trigger.as_mut()].into_iter().flatten() {
        if let Value::Blob(blob) = *value {
            *value = Value::Inline(Box::pin(fetch(|| blobs::get(bus, &accepted.organization, blob))).await?);
        }
    }
    Ok((executor.programs.get(bus, &accepted.organization, grant.code).await?, history))
}
