//! Runs each organization's trigger consumer and background workers, and measures the trigger backlogs.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future;
use prometheus::Gauge;
use stepwell_bus::{retry_forever, triggers};
use stepwell_model::messages::GetOrganizations;
use stepwell_model::{Organization, Timestamp};
use stepwell_telemetry::{Flag, gauge};
use tokio_util::task::AbortOnDropHandle;

use crate::triggers::consume;
use crate::{Ingress, Tenant};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

static PENDING: LazyLock<Gauge> = LazyLock::new(|| gauge("triggers_pending", "Trigger messages that wait in NATS"));
static OLDEST: LazyLock<Gauge> =
    LazyLock::new(|| gauge("triggers_oldest_seconds", "How long the oldest of those has waited"));

pub(crate) async fn serve(ingress: Arc<Ingress>, ready: Flag) {
    let mut consumers = BTreeMap::new();
    loop {
        // The timeout lets the loop measure the backlogs while shard 0 has no leader, when they matter most.
        let listed = tokio::time::timeout(POLL_INTERVAL, ingress.links.to(0).send(GetOrganizations)).await;
        let listed = listed.ok().and_then(Result::ok);
        for Organization { name, shard } in listed.iter().flatten() {
            if !consumers.contains_key(name) {
                // A stream that NATS has no room for must not delay other organizations. Its consumer keeps retrying.
                let create = retry_forever("set up a trigger stream", || triggers::create(&ingress.bus, name));
                tokio::time::timeout(3 * POLL_INTERVAL, create).await.ok();
                let tenant = Tenant { organization: name.clone(), link: ingress.links.to(*shard) };
                let batches = tokio::spawn(crate::batches::serve(ingress.clone(), tenant.clone()));
                let ticks = tokio::spawn(crate::ticks::serve(ingress.clone(), tenant.clone()));
                let signals = tokio::spawn(crate::unread_signals::serve(ingress.clone(), tenant.clone()));
                let consumer = tokio::spawn(consume(ingress.clone(), tenant));
                consumers.insert(name.clone(), [consumer, batches, ticks, signals].map(AbortOnDropHandle::new));
            }
        }
        let backlogs = future::join_all(consumers.keys().map(|name| triggers::backlog(&ingress.bus, name))).await;
        let oldest = backlogs.iter().flatten().filter_map(|backlog| backlog.oldest).map(|(_, at)| at).min();
        PENDING.set(backlogs.iter().flatten().map(|backlog| backlog.messages as f64).sum());
        OLDEST.set(oldest.map_or(0.0, |at| Timestamp::now().since(at).as_secs_f64()));
        if listed.is_some() {
            ready.set(true);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
