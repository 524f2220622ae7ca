//! Turning an organization's trigger messages into commands. A message is acknowledged only after its commit.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::AckKind;
use futures_util::{StreamExt, future};
use prometheus::{Gauge, IntCounterVec};
use stepwell_bus::nats::{Consumer, Delivery, Stored};
use stepwell_bus::{Bus, Patience, blobs, persist, records, subjects, triggers};
use stepwell_model::action::{Evidence, NotDone, Wanted};
use stepwell_model::command::{GetOrganizations, Trigger, Triggered};
use stepwell_model::{
    Code, Digest, Document, Name, Organization, Refusal, Timestamp, Trace, TriggerMessage, Value, shorten,
};
use stepwell_telemetry::{Flag, counter_by, gauge};
use tokio_util::task::AbortOnDropHandle;

use crate::http::check_size;
use crate::incoming::{self, Incoming};
use crate::{Ingress, Tenant};

const PULL_MAX: usize = 1024;
const FETCHED_BYTES_MAX: usize = 8 * stepwell_model::MIB;
const WHILE_FULL: Duration = Duration::from_millis(250);

const LOOK_EVERY: Duration = Duration::from_secs(1);

static TAKEN: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter_by(
        "triggers_total",
        "outcome",
        &["started", "duplicate", "filtered", "dead_letter"],
        "Trigger messages that were dealt with",
    )
});
static PENDING: LazyLock<Gauge> = LazyLock::new(|| gauge("triggers_pending", "Trigger messages that wait in NATS"));
static OLDEST: LazyLock<Gauge> =
    LazyLock::new(|| gauge("triggers_oldest_seconds", "How long the oldest of those has waited"));

/// Keeps a consumer and the workers of batches and ticks going for each organization, and measures their backlogs.
pub(crate) async fn serve(ingress: Arc<Ingress>, ready: Flag) {
    LazyLock::force(&TAKEN);
    let mut consumers = BTreeMap::new();
    loop {
        // While shard 0 has no leader, the backlogs are worth measuring all the more.
        let listed = tokio::time::timeout(LOOK_EVERY, ingress.links.to(0).send(GetOrganizations)).await;
        let listed = listed.ok().and_then(Result::ok);
        for Organization { name, shard } in listed.iter().flatten() {
            if !consumers.contains_key(name) {
                // One that NATS has no room for must not hold up the others. Its consumer keeps trying.
                let create = persist("set up a trigger stream", || triggers::create(&ingress.bus, name));
                tokio::time::timeout(3 * LOOK_EVERY, create).await.ok();
                let tenant = Tenant { organization: name.clone(), link: ingress.links.to(*shard) };
                let batches = tokio::spawn(crate::batches::serve(ingress.clone(), tenant.clone()));
                let ticks = tokio::spawn(crate::ticks::serve(ingress.clone(), tenant.clone()));
                consumers.insert(
                    name.clone(),
                    [tokio::spawn(consume(ingress.clone(), tenant)), batches, ticks].map(AbortOnDropHandle::new),
                );
            }
        }
        let backlogs = future::join_all(consumers.keys().map(|name| triggers::backlog(&ingress.bus, name))).await;
        let oldest = backlogs.iter().flatten().filter_map(|backlog| backlog.oldest).map(|(_, at)| at).min();
        PENDING.set(backlogs.iter().flatten().map(|backlog| backlog.messages as f64).sum());
        OLDEST.set(oldest.map_or(0.0, |at| Timestamp::now().since(at).as_secs_f64()));
        if listed.is_some() {
            ready.set(true);
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

async fn consume(ingress: Arc<Ingress>, tenant: Tenant) {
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
        let trigger = command(ingress, organization, stream, &delivery.message).await;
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

async fn command(ingress: &Ingress, organization: &Name, stream: Timestamp, message: &Stored) -> Trigger {
    let event = message.subject.strip_prefix(&subjects::triggers(organization)).unwrap_or_default();
    let event = Name::from(shorten(event.to_owned(), 256));
    let headers = message.headers.iter();
    let headers =
        headers.flat_map(|(name, values)| values.iter().map(move |value| (name.as_ref(), value.as_str().as_bytes())));
    let headers = incoming::headers(headers);
    let id = message.headers.get(NATS_MESSAGE_ID).filter(|id| !id.as_str().is_empty());
    let read = async {
        check_size("the message", message.payload.len(), &ingress.limits)?;
        check_not_redirected(&message.payload)?;
        Incoming::event(&headers, &message.payload).await
    };
    let (read, trace) = (read.await, headers.get("traceparent").and_then(|header| Trace::parse(header)));
    let body = match &read {
        Ok(read) => Document::new(read.input.clone()),
        Err(_) => Document { value: Value::Inline(message.payload.clone()), outline: None },
    };
    let cloud_event = read.as_ref().ok().and_then(|read| read.cloud_event.as_ref());
    let trigger = incoming::Trigger { event: Some(&event), headers, cloud_event, ..Default::default() }.value();
    // NATS forgets message ids after two minutes, or at a restart.
    let key = id.map(|id| Digest::of(&[b"message id", organization.as_bytes(), id.as_str().as_bytes()]));
    let key = read.as_ref().ok().and_then(|read| read.key(organization, &event)).or(key);
    Trigger {
        organization: organization.clone(),
        published_at: message.published,
        message: TriggerMessage { stream, sequence: message.sequence },
        trigger,
        event,
        body,
        key,
        evidence: Evidence::default(),
        trace,
        fault: read.err(),
    }
}

/// NATS does not check reply subjects against permissions, so a publisher can have its acknowledgements sent to the
/// trigger subject of another organization.
fn check_not_redirected(payload: &[u8]) -> Result<(), Refusal> {
    #[derive(serde::Deserialize)]
    struct Acknowledgement {
        stream: String,
        #[serde(rename = "seq")]
        _sequence: u64,
    }
    let begins_like_one = payload.starts_with(b"{\"stream\":") || payload.starts_with(b"{\"error\":");
    match begins_like_one.then(|| serde_json::from_slice(payload)) {
        Some(Ok(Acknowledgement { stream, .. })) if stream.starts_with(&subjects::triggers_stream("")) => {
            Err(Refusal::new(Code::InvalidRequest, "the message is NATS's acknowledgement of another trigger message"))
        }
        _ => Ok(()),
    }
}

/// Sends them in their order, which signals rely on, and gives back those that must be sent again.
async fn submit(ingress: &Ingress, tenant: &Tenant, mut all: Vec<Taken>) -> anyhow::Result<Vec<Taken>> {
    let Tenant { organization, link } = tenant;
    let wanted: Vec<Wanted> = all.iter().filter_map(|taken| taken.wanted.clone()).collect();
    let found =
        persist("look triggers up", || records::look_up(&ingress.bus, link.shard(), organization, &wanted)).await;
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
        TAKEN.with_label_values(&[outcome]).inc();
        ingress.bus.nats.acknowledge(taken.delivery.reply, AckKind::Ack).await?;
    }
    if is_full {
        tokio::time::sleep(WHILE_FULL).await;
    }
    Ok(left)
}
