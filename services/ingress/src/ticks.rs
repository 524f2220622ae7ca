//! Performs store lookups for schedule ticks. The sender of an action normally does its lookups, but a tick has no
//! sender.

use std::sync::Arc;
use std::time::Duration;

use stepwell_bus::retry_forever;
use stepwell_model::messages::ProvideTickLookups;
use stepwell_model::{LookupRequest, LookupResult};

use crate::{Ingress, Tenant};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Every ingress runs this loop, because a lookup result that arrives twice is harmless.
pub(crate) async fn serve(ingress: Arc<Ingress>, tenant: Tenant) {
    loop {
        retry_forever("look up the workflow ids of schedules", || provide_lookups(&ingress, &tenant)).await;
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn provide_lookups(ingress: &Ingress, Tenant { organization, link }: &Tenant) -> anyhow::Result<()> {
    let mut lookup_result = LookupResult::default();
    let mut previous_request = LookupRequest::default();
    loop {
        let request = link
            .send(ProvideTickLookups { organization: organization.clone(), lookup_result })
            .await
            .unwrap_or_default();
        // A repeated request means that the store is too far behind, so an immediate retry would not help.
        if request == LookupRequest::default() || request == previous_request {
            return Ok(());
        }
        lookup_result = ingress.look_up(link.shard(), organization, std::slice::from_ref(&request)).await?.remove(0);
        previous_request = request;
    }
}
