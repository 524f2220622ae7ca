//! Decrypting a secret on its way to a run's holder, and masking secrets in announcements. Neither is stored.

use stepwell_ambient::HashMap;
use stepwell_engine::State;
use stepwell_model::Name;
use stepwell_model::access::{Secret, SecretRead};
use stepwell_model::command::Reply;
use stepwell_vault::{Masker, Vault};

/// Any other reply stays as it is.
pub(crate) fn open(vault: &Vault, reply: Reply) -> Reply {
    let Reply::ReadSecret(SecretRead::Sealed(secret)) = reply else { return reply };
    let Secret { organization, name, sealed, .. } = *secret;
    let value = sealed.and_then(|sealed| vault.open(&organization, &name, &sealed));
    Reply::ReadSecret(value.map_or(SecretRead::Unreadable, SecretRead::Value))
}

/// Each organization's masker, made when a run first ends after its secrets have changed.
#[derive(Default)]
pub(crate) struct Masks(HashMap<Name, Masker>);

impl Masks {
    /// None if the organization has never had a secret.
    pub fn of(&mut self, organization: &Name, state: &State, vault: &Vault) -> Option<&Masker> {
        state.own_secrets_changed_in(organization)?;
        let make = || Masker::of_secrets(vault, &state.secret_values(organization));
        Some(self.0.entry(organization.clone()).or_insert_with(make))
    }

    pub fn forget(&mut self, organization: &Name) {
        self.0.remove(organization);
    }
}
