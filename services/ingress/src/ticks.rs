//! Fetching evidence for schedules' ticks, which have no sender that could.

use std::sync::Arc;
use std::time::Duration;

use stepwell_bus::persist;
use stepwell_model::action::{Evidence, Wanted};
use stepwell_model::command::InformTicks;

use crate::{Ingress, Tenant};

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Every ingress does it, since evidence that comes twice is harmless.
pub(crate) async fn serve(ingress: Arc<Ingress>, tenant: Tenant) {
    loop {
        persist("look up the workflow ids of schedules", || inform(&ingress, &tenant)).await;
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

async fn inform(ingress: &Ingress, Tenant { organization, link }: &Tenant) -> anyhow::Result<()> {
    let (mut evidence, mut asked) = (Evidence::default(), Wanted::default());
    loop {
        let wanted = link.send(InformTicks { organization: organization.clone(), evidence }).await.unwrap_or_default();
        // The same question again means that the store is too far behind, and haste would not help.
        if wanted == Wanted::default() || wanted == asked {
            return Ok(());
        }
        evidence = ingress.look_up(link.shard(), organization, std::slice::from_ref(&wanted)).await?.remove(0);
        asked = wanted;
    }
}
