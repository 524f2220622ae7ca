//! Caches a masker for each organization that has secrets, and rebuilds it when the secrets change.

use std::sync::Arc;

use parking_lot::Mutex;
use stepwell_ambient::HashMap;
use stepwell_model::messages::GetSecretValues;
use stepwell_model::{Name, Position, Refusal, Secret};
use stepwell_vault::Masker;

use crate::reads::with_timeout;
use crate::{Ingress, Tenant};

/// The cached maskers. Each entry has its own lock, so that one request fetches an organization's secrets while the
/// organization's other requests wait.
#[derive(Default)]
pub(crate) struct Masks(Mutex<HashMap<Name, Arc<tokio::sync::Mutex<Cached>>>>);

#[derive(Default)]
struct Cached {
    /// The masker covers every change of a secret up to this journal position.
    checked: Position,
    masker: Option<Arc<Masker>>,
}

impl Ingress {
    /// Returns the organization's masker, or `None` if the organization has never had a secret. Call this method after
    /// reading the records to mask, because the replies that carry the records also tell the link about every secret
    /// that the records can contain.
    pub async fn masker(&self, tenant: &Tenant) -> Result<Option<Arc<Masker>>, Refusal> {
        let Some(changed_in) = tenant.link.secrets_changed_in() else { return Ok(None) };
        let entry = self.masks.0.lock().entry(tenant.organization.clone()).or_default().clone();
        let refresh = async {
            let mut cached = entry.lock().await;
            if cached.checked < changed_in {
                let checked = tenant.link.seen();
                if let Some(values) = Box::pin(fetch(tenant, cached.checked)).await? {
                    cached.masker = Some(Arc::new(Masker::of_secrets(&self.vault, &Vec::from_iter(&values))));
                }
                cached.checked = checked;
            }
            Ok(cached.masker.clone())
        };
        with_timeout(refresh).await
    }
}

/// Returns the organization's secrets, or `None` if they have not changed after `since`.
async fn fetch(tenant: &Tenant, since: Position) -> anyhow::Result<Option<Vec<Secret>>> {
    let mut values = Vec::<Secret>::new();
    loop {
        let after = values.last().map(|last| (last.name.clone(), last.at));
        let get = GetSecretValues { organization: tenant.organization.clone(), since, after };
        let Some(page) = tenant.link.send(get).await? else { return Ok(None) };
        values.extend(page.values);
        if !page.more {
            return Ok(Some(values));
        }
    }
}
