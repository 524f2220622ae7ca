//! Performs store lookups for schedule ticks. The sender of an action normally does its lookups, but a tick has no
//! sender.

use std::sync::Arc;
use std::time::Duration;

use stepwell_bus::persist;
use stepwell_model::messages::InformTicks;
use stepwell_model::{Evidence, Wanted};

use crate::{Ingress, Tenant};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Every ingress runs this loop, because a lookup result that arrives twice is harmless.
pub(crate) async fn serve(ingress: Arc<Ingress>, tenant: Tenant) {
    loop {
        persist("look up the workflow ids of schedules", || provide_lookups(&ingress, &tenant)).await;
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn provide_lookups(ingress: &Ingress, Tenant { organization, link }: &Tenant) -> anyhow::Result<()> {
    let mut evidence = Evidence::default();
    let mut previous_request = Wanted::default();
    loop {
        let request = link.send(InformTicks { organization: organization.clone(), evidence }).await.unwrap_or_default();
        // A repeated request means that the store is too far behind, so an immediate retry would not help.
        if request == Wanted::default() || request == previous_request {
            return Ok(());
        }
        evidence = ingress.look_up(link.shard(), organization, std::slice::from_ref(&request)).await?.remove(0);
        previous_request = request;
    }
}
