//! Turning an organization's trigger messages into commands. A message is acknowledged only after its commit.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_nats::jetstream::AckKind;
use futures_util::{StreamExt, future};
use prometheus::IntCounterVec;
use stepwell_bus::nats::{Consumer, Delivery};
use stepwell_bus::{Bus, Patience, blobs, persist, triggers};
use stepwell_model::action::{NotDone, Wanted};
use stepwell_model::command::{Trigger, Triggered};
use stepwell_model::{Name, Timestamp};
use stepwell_telemetry::counter_by;

use crate::incoming::message;
use crate::{Ingress, Tenant};

const PULL_MAX: usize = 1024;
const FETCHED_BYTES_MAX: usize = 8 * stepwell_model::MIB;
const WHILE_FULL: Duration = Duration::from_millis(250);

static TAKEN: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter_by(
        "triggers_total",
        "outcome",
        &["started", "duplicate", "filtered", "dead_letter"],
        "Trigger messages that were dealt with",
    )
});

pub(crate) fn count(outcome: &str) {
    TAKEN.with_label_values(&[outcome]).inc();
}

pub(crate) async fn consume(ingress: Arc<Ingress>, tenant: Tenant) {
    LazyLock::force(&TAKEN);
    // The client drops its connection at a message whose subject or headers are not well formed.
    let bus = persist("connect for trigger messages", || ingress.bus.apart()).await;
    let mut patience = Patience::new(format!("take the trigger messages of {}", tenant.organization));
    loop {
        let Err(error) = take(&ingress, &bus, &tenant).await;
        patience.pause(error).await;
    }
}

async fn take(ingress: &Ingress, bus: &Bus, tenant: &Tenant) -> anyhow::Result<Infallible> {
    let (consumer, stream) = triggers::create(bus, &tenant.organization).await?;
    let lost = oldest(bus, tenant, &*consumer).await?;
    if !lost.is_empty() {
        deal_with(ingress, tenant, stream, lost).await?;
    }
    loop {
        let mut arrivals = consumer.pull(PULL_MAX).await?.ready_chunks(PULL_MAX);
        while let Some(messages) = arrivals.next().await {
            deal_with(ingress, tenant, stream, messages.into_iter().collect::<anyhow::Result<_>>()?).await?;
        }
    }
}

/// Those that were delivered and are not acknowledged. They were lost with the last pull, and may be what broke it.
async fn oldest(bus: &Bus, tenant: &Tenant, consumer: &dyn Consumer) -> anyhow::Result<Vec<Delivery>> {
    let (mut found, mut bytes) = (Vec::new(), 0);
    let first = triggers::backlog(bus, &tenant.organization).await?.oldest.map_or(u64::MAX, |(first, _)| first);
    for sequence in (first..=consumer.state().delivered_up_to).take(PULL_MAX) {
        found.extend(consumer.fetch(sequence).await?.inspect(|delivery| bytes += delivery.message.payload.len()));
        if bytes >= FETCHED_BYTES_MAX {
            break;
        }
    }
    Ok(found)
}

async fn deal_with(
    ingress: &Ingress,
    tenant: &Tenant,
    stream: Timestamp,
    mut messages: Vec<Delivery>,
) -> anyhow::Result<()> {
    let organization = &tenant.organization;
    // A stream that was lost and made again uses the same sequences, which must not pass as redeliveries.
    anyhow::ensure!(triggers::backlog(&ingress.bus, organization).await?.created == stream, "the stream is new");
    while !messages.is_empty() {
        // The store deletes large values that nothing refers to, so those that wait for long are sent anew.
        let mut left = prepare(ingress, organization, stream, messages).await;
        let stale_at = Timestamp::now() + ingress.limits.retention.grace();
        while !left.is_empty() && Timestamp::now() < stale_at {
            left = submit(ingress, tenant, left).await?;
        }
        messages = left.into_iter().map(|taken| taken.delivery).collect();
    }
    Ok(())
}

async fn prepare(ingress: &Ingress, organization: &Name, stream: Timestamp, deliveries: Vec<Delivery>) -> Vec<Taken> {
    let mut all = Vec::with_capacity(deliveries.len());
    for delivery in deliveries {
        let trigger = message::command(&ingress.limits, organization, stream, &delivery.message).await;
        let wanted = trigger.key.map(|key| Wanted { receipts: vec![key], ..Wanted::default() });
        all.push(Taken { trigger, delivery, wanted });
    }
    let values = all.iter_mut().flat_map(|Taken { trigger, .. }| [&mut trigger.body.value, &mut trigger.trigger]);
    future::join_all(values.map(|value| blobs::offload(&ingress.bus, organization, value))).await;
    all
}

struct Taken {
    trigger: Trigger,
    delivery: Delivery,
    /// To be looked up before it is sent.
    wanted: Option<Wanted>,
}

/// Sends them in their order, which signals rely on, and gives back those that must be sent again.
async fn submit(ingress: &Ingress, tenant: &Tenant, mut all: Vec<Taken>) -> anyhow::Result<Vec<Taken>> {
    let Tenant { organization, link } = tenant;
    let wanted: Vec<Wanted> = all.iter().filter_map(|taken| taken.wanted.clone()).collect();
    let found = persist("look triggers up", || ingress.look_up(link.shard(), organization, &wanted)).await;
    for (taken, evidence) in all.iter_mut().filter(|taken| taken.wanted.is_some()).zip(found) {
        (taken.trigger.evidence, taken.wanted) = (evidence, None);
    }
    let replies = future::try_join_all(all.iter().map(|taken| link.send(taken.trigger.clone()))).await?;
    let (mut left, mut is_full) = (Vec::new(), false);
    for (mut taken, reply) in all.into_iter().zip(replies) {
        let outcome = match reply {
            Ok(Triggered::Started) => "started",
            Ok(Triggered::Repeated) => "duplicate",
            Ok(Triggered::Filtered) => "filtered",
            Ok(Triggered::DeadLetter) => "dead_letter",
            Err(not_done) => {
                match not_done {
                    NotDone::LookUp(wanted) => taken.wanted = Some(wanted),
                    NotDone::ByReference => {
                        ingress.refer(organization, &mut taken.trigger.body, &mut taken.trigger.trigger).await
                    }
                    NotDone::Later | NotDone::Refused(_) => is_full = true,
                }
                left.push(taken);
                continue;
            }
        };
        count(outcome);
        ingress.bus.nats.acknowledge(taken.delivery.reply, AckKind::Ack).await?;
    }
    if is_full {
        tokio::time::sleep(WHILE_FULL).await;
    }
    Ok(left)
}
