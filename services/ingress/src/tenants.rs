//! Keeping a consumer and the workers of batches and ticks going for each organization, and measuring their backlogs.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future;
use prometheus::Gauge;
use stepwell_bus::{persist, triggers};
use stepwell_model::command::GetOrganizations;
use stepwell_model::{Organization, Timestamp};
use stepwell_telemetry::{Flag, gauge};
use tokio_util::task::AbortOnDropHandle;

use crate::triggers::consume;
use crate::{Ingress, Tenant};

const LOOK_EVERY: Duration = Duration::from_secs(1);

static PENDING: LazyLock<Gauge> = LazyLock::new(|| gauge("triggers_pending", "Trigger messages that wait in NATS"));
static OLDEST: LazyLock<Gauge> =
    LazyLock::new(|| gauge("triggers_oldest_seconds", "How long the oldest of those has waited"));

pub(crate) async fn serve(ingress: Arc<Ingress>, ready: Flag) {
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
                let leftovers = tokio::spawn(crate::leftovers::serve(ingress.clone(), tenant.clone()));
                consumers.insert(
                    name.clone(),
                    [tokio::spawn(consume(ingress.clone(), tenant)), batches, ticks, leftovers]
                        .map(AbortOnDropHandle::new),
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
