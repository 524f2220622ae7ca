//! Turns an organization's trigger messages into scheduler commands. A message is acknowledged only after its command
//! is committed.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_nats::jetstream::AckKind;
use futures_util::{StreamExt, future};
use prometheus::IntCounterVec;
use stepwell_bus::nats::{Consumer, Delivery};
use stepwell_bus::{Backoff, Bus, blobs, retry_forever, triggers};
use stepwell_model::messages::{Trigger, Triggered};
use stepwell_model::{LookupRequest, Name, Rejection, Timestamp};
use stepwell_telemetry::counter_by;

use crate::incoming::message;
use crate::{Ingress, Tenant};

const PULL_MAX: usize = 1024;
const FETCHED_BYTES_MAX: usize = 8 * stepwell_model::MIB;
const DELAY_WHILE_FULL: Duration = Duration::from_millis(250);

static TRIGGERS_TOTAL: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter_by(
        "triggers_total",
        "outcome",
        &["started", "duplicate", "filtered", "dead_letter"],
        "Trigger messages that were dealt with",
    )
});

pub(crate) fn count(outcome: &str) {
    TRIGGERS_TOTAL.with_label_values(&[outcome]).inc();
}

pub(crate) async fn consume(ingress: Arc<Ingress>, tenant: Tenant) {
    LazyLock::force(&TRIGGERS_TOTAL);
    // The consumer has its own connection, because the NATS client disconnects when it receives a message with a
    // malformed subject or malformed headers.
    let bus = retry_forever("connect for trigger messages", || ingress.bus.connect_again()).await;
    let mut backoff = Backoff::new(format!("take the trigger messages of {}", tenant.organization));
    loop {
        let Err(error) = take(&ingress, &bus, &tenant).await;
        backoff.pause(error).await;
    }
}

async fn take(ingress: &Ingress, bus: &Bus, tenant: &Tenant) -> anyhow::Result<Infallible> {
    let (consumer, stream_created_at) = triggers::create(bus, &tenant.organization).await?;
    let lost = fetch_unacknowledged(bus, tenant, &*consumer).await?;
    if !lost.is_empty() {
        process(ingress, tenant, stream_created_at, lost).await?;
    }
    loop {
        let mut chunks = consumer.pull(PULL_MAX).await?.ready_chunks(PULL_MAX);
        while let Some(messages) = chunks.next().await {
            process(ingress, tenant, stream_created_at, messages.into_iter().collect::<anyhow::Result<_>>()?).await?;
        }
    }
}

/// Fetches the messages that were delivered but not acknowledged. They were lost with the previous pull, and one of
/// them may have caused that pull to fail.
async fn fetch_unacknowledged(bus: &Bus, tenant: &Tenant, consumer: &dyn Consumer) -> anyhow::Result<Vec<Delivery>> {
    let mut found = Vec::new();
    let mut bytes = 0;
    let first = triggers::backlog(bus, &tenant.organization).await?.oldest.map_or(u64::MAX, |(first, _)| first);
    for sequence in (first..=consumer.state().delivered_up_to).take(PULL_MAX) {
        if let Some(delivery) = consumer.fetch(sequence).await? {
            bytes += delivery.message.payload.len();
            found.push(delivery);
        }
        if bytes >= FETCHED_BYTES_MAX {
            break;
        }
    }
    Ok(found)
}

async fn process(
    ingress: &Ingress,
    tenant: &Tenant,
    stream_created_at: Timestamp,
    mut messages: Vec<Delivery>,
) -> anyhow::Result<()> {
    let organization = &tenant.organization;
    // A stream that was lost and recreated reuses sequence numbers. Its messages must not be mistaken for redeliveries.
    anyhow::ensure!(
        triggers::backlog(&ingress.bus, organization).await?.created == stream_created_at,
        "the stream is new"
    );
    while !messages.is_empty() {
        // The store deletes large values that nothing refers to, so the values of a message that waits for a long time
        // are uploaded again.
        let mut remaining = prepare(ingress, organization, stream_created_at, messages).await;
        let stale_at = Timestamp::now() + ingress.limits.retention.grace();
        while !remaining.is_empty() && Timestamp::now() < stale_at {
            remaining = submit(ingress, tenant, remaining).await?;
        }
        messages = remaining.into_iter().map(|pending| pending.delivery).collect();
    }
    Ok(())
}

async fn prepare(
    ingress: &Ingress,
    organization: &Name,
    stream_created_at: Timestamp,
    deliveries: Vec<Delivery>,
) -> Vec<PendingTrigger> {
    let mut all = Vec::with_capacity(deliveries.len());
    for delivery in deliveries {
        let trigger = message::command(&ingress.limits, organization, stream_created_at, &delivery.message).await;
        let lookup_request =
            trigger.key.map(|key| LookupRequest { idempotency_records: vec![key], ..LookupRequest::default() });
        all.push(PendingTrigger { trigger, delivery, lookup_request });
    }
    let values =
        all.iter_mut().flat_map(|PendingTrigger { trigger, .. }| [&mut trigger.body.value, &mut trigger.trigger]);
    future::join_all(values.map(|value| blobs::offload(&ingress.bus, organization, value))).await;
    all
}

struct PendingTrigger {
    trigger: Trigger,
    delivery: Delivery,
    /// The lookup to perform before the trigger is sent.
    lookup_request: Option<LookupRequest>,
}

/// Sends the triggers in order, which signals rely on, and returns the triggers that must be sent again.
async fn submit(
    ingress: &Ingress,
    tenant: &Tenant,
    mut all: Vec<PendingTrigger>,
) -> anyhow::Result<Vec<PendingTrigger>> {
    let Tenant { organization, link } = tenant;
    let requests: Vec<LookupRequest> = all.iter().filter_map(|pending| pending.lookup_request.clone()).collect();
    let found = retry_forever("look triggers up", || ingress.look_up(link.shard(), organization, &requests)).await;
    for (pending, lookup_result) in all.iter_mut().filter(|pending| pending.lookup_request.is_some()).zip(found) {
        pending.trigger.lookup_result = lookup_result;
        pending.lookup_request = None;
    }
    let replies = future::try_join_all(all.iter().map(|pending| link.send(pending.trigger.clone()))).await?;
    let mut remaining = Vec::new();
    let mut is_full = false;
    for (mut pending, reply) in all.into_iter().zip(replies) {
        let outcome = match reply {
            Ok(Triggered::Delivered) => "started",
            Ok(Triggered::Repeated) => "duplicate",
            Ok(Triggered::Filtered) => "filtered",
            Ok(Triggered::DeadLetter) => "dead_letter",
            Err(rejection) => {
                match rejection {
                    Rejection::LookUp(lookup_request) => pending.lookup_request = Some(lookup_request),
                    Rejection::ByReference => {
                        ingress
                            .replace_with_blobs(organization, &mut pending.trigger.body, &mut pending.trigger.trigger)
                            .await
                    }
                    Rejection::Later | Rejection::Refused(_) => is_full = true,
                }
                remaining.push(pending);
                continue;
            }
        };
        count(outcome);
        ingress.bus.nats.acknowledge(pending.delivery.reply, AckKind::Ack).await?;
    }
    if is_full {
        tokio::time::sleep(DELAY_WHILE_FULL).await;
    }
    Ok(remaining)
}
