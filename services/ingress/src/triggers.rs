//! Turning an organization's trigger messages into commands. A message is acknowledged only after its commit.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::Message;
use futures_util::{StreamExt, future};
use prometheus::{Gauge, IntCounterVec};
use serde_json::value::RawValue;
use stepwell_bus::{Patience, blobs, persist, pull, records, subjects, triggers};
use stepwell_model::command::{GetOrganizations, Trigger, Triggered};
use stepwell_model::query::FindStarts;
use stepwell_model::{Digest, Name, Organization, Position, RunId, Timestamp, Trace, TriggerMessage, Value, shorten};
use stepwell_telemetry::{Flag, counter_by, gauge};
use tokio_util::task::AbortOnDropHandle;

use crate::http::{check_size, parse_json};
use crate::{Ingress, Tenant};

const PULL_MAX: usize = 1024;
const WHILE_FULL: Duration = Duration::from_millis(250);

const LOOK_EVERY: Duration = Duration::from_secs(1);

static TAKEN: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter_by(
        "triggers_total",
        "outcome",
        &["started", "duplicate", "dead_letter"],
        "Trigger messages that were dealt with",
    )
});
static PENDING: LazyLock<Gauge> = LazyLock::new(|| gauge("triggers_pending", "Trigger messages that wait in NATS"));
static OLDEST: LazyLock<Gauge> =
    LazyLock::new(|| gauge("triggers_oldest_seconds", "How long the oldest of those has waited"));

/// Keeps a consumer going for each organization, and measures their backlogs.
pub(crate) async fn serve(ingress: Arc<Ingress>, ready: Flag) {
    LazyLock::force(&TAKEN);
    let mut consumers = BTreeMap::new();
    loop {
        // While shard 0 has no leader, the backlogs are worth measuring all the more.
        let listed = tokio::time::timeout(LOOK_EVERY, ingress.links.to(0).send(GetOrganizations)).await;
        let listed = listed.ok().and_then(Result::ok);
        for Organization { name, shard } in listed.iter().flatten() {
            if !consumers.contains_key(name) {
                persist("set up a trigger stream", || triggers::create(&ingress.bus, name)).await;
                let tenant = Tenant { organization: name.clone(), link: ingress.links.to(*shard) };
                consumers.insert(name.clone(), AbortOnDropHandle::new(tokio::spawn(consume(ingress.clone(), tenant))));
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
    let mut patience = Patience::new("take trigger messages");
    loop {
        let Err(error) = take(&ingress, &tenant).await;
        patience.pause(error).await;
    }
}

async fn take(ingress: &Ingress, tenant: &Tenant) -> anyhow::Result<Infallible> {
    let organization = &tenant.organization;
    let (consumer, stream) = triggers::create(&ingress.bus, organization).await?;
    loop {
        let mut arrivals = pull::batch(&ingress.bus, &consumer, PULL_MAX).await?.ready_chunks(PULL_MAX);
        while let Some(messages) = arrivals.next().await {
            // A stream that was lost and made again uses the same sequences, which must not pass as redeliveries.
            anyhow::ensure!(
                triggers::backlog(&ingress.bus, organization).await?.created == stream,
                "the stream is new"
            );
            let mut commands = Vec::with_capacity(messages.len());
            for message in messages {
                let message = message?;
                commands.push((command(ingress, organization, stream, &message)?, message));
            }
            look_up(ingress, tenant, commands.iter_mut().map(|(trigger, _)| trigger)).await;
            let submitted = commands.into_iter().map(|(trigger, message)| submit(ingress, tenant, trigger, message));
            future::try_join_all(submitted).await?;
        }
    }
}

fn command(ingress: &Ingress, organization: &Name, stream: Timestamp, message: &Message) -> anyhow::Result<Trigger> {
    let info = message.info().map_err(anyhow::Error::from_boxed)?;
    let event = message.subject.strip_prefix(&subjects::triggers(organization)).unwrap_or_default();
    let event = Name::from(shorten(event.to_owned(), 256));
    let headers: BTreeMap<String, String> = (message.headers.iter().flat_map(|headers| headers.iter()))
        .map(|(name, values)| {
            let values: Vec<&str> = values.iter().map(|value| value.as_str()).collect();
            (name.to_string().to_ascii_lowercase(), values.join(", "))
        })
        .collect();
    let id =
        message.headers.as_ref().and_then(|headers| headers.get(NATS_MESSAGE_ID)).filter(|id| !id.as_str().is_empty());
    let json = check_size("the message", message.payload.len(), &ingress.limits)
        .and_then(|()| parse_json::<Option<&RawValue>>(&message.payload, b"null"));
    let (body, fault) = match json {
        Ok(json) => (
            json.map_or_else(Value::null, |json| Value::Inline(message.payload.slice_ref(json.get().as_bytes()))),
            None,
        ),
        Err(fault) => (Value::Inline(message.payload.clone()), Some(fault)),
    };
    Ok(Trigger {
        organization: organization.clone(),
        published_at: Timestamp::from_nanos(info.published.unix_timestamp_nanos()),
        message: TriggerMessage { stream, sequence: info.stream_sequence },
        trigger: Value::Inline(serde_json::to_vec(&serde_json::json!({ "event": event, "headers": headers }))?.into()),
        event,
        body,
        run: RunId::generate(),
        seed: Digest::random(),
        // NATS forgets message ids after two minutes, or at a restart.
        start_key: id.map(|id| Digest::of(&[b"message id", organization.as_bytes(), id.as_str().as_bytes()])),
        checked: Position::default(),
        trace: headers.get("traceparent").and_then(|header| Trace::parse(header)),
        found_in_store: false,
        fault,
    })
}

/// Asks the store about the message ids, all in one query.
async fn look_up<'a>(ingress: &Ingress, tenant: &Tenant, triggers: impl Iterator<Item = &'a mut Trigger>) {
    let keyed: Vec<&mut Trigger> = triggers.filter(|trigger| trigger.start_key.is_some()).collect();
    let keys: Vec<Digest> = keyed.iter().filter_map(|trigger| trigger.start_key).collect();
    if !keys.is_empty() {
        let found = persist("look message ids up", || {
            records::ask(&ingress.bus, FindStarts(tenant.link.shard(), keys.clone()))
        })
        .await;
        for (trigger, run) in keyed.into_iter().zip(found.runs) {
            (trigger.checked, trigger.found_in_store) = (found.checked, run.is_some());
        }
    }
}

async fn submit(ingress: &Ingress, tenant: &Tenant, mut trigger: Trigger, message: Message) -> anyhow::Result<()> {
    for value in [&mut trigger.body, &mut trigger.trigger] {
        blobs::offload(&ingress.bus, &trigger.organization, value).await;
    }
    let outcome = loop {
        match tenant.link.send(trigger.clone()).await? {
            Triggered::Started => break "started",
            Triggered::Repeated => break "duplicate",
            Triggered::DeadLetter => {
                tracing::warn!(event = ?trigger.event, "a trigger message could not be used; see `stepwell dead-letters`");
                break "dead_letter";
            }
            Triggered::CheckStore => Box::pin(look_up(ingress, tenant, std::iter::once(&mut trigger))).await,
            Triggered::SendByReference => {
                for value in [&mut trigger.body, &mut trigger.trigger] {
                    blobs::refer(&ingress.bus, &trigger.organization, value).await;
                }
            }
            Triggered::Later => tokio::time::sleep(WHILE_FULL).await,
        }
    };
    TAKEN.with_label_values(&[outcome]).inc();
    message.ack().await.map_err(anyhow::Error::from_boxed)
}
