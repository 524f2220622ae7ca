//! Decrypts a secret on its way to a run's holder, and masks secrets in announcements. Neither result is stored.

use stepwell_ambient::HashMap;
use stepwell_engine::State;
use stepwell_model::messages::{Reply, SecretRead};
use stepwell_model::{Name, Secret};
use stepwell_vault::{Masker, Vault};

/// Decrypts the secret in a reply to `ReadSecret`. Any other reply is returned unchanged.
pub(crate) fn decrypt_reply(vault: &Vault, reply: Reply) -> Reply {
    let Reply::ReadSecret(SecretRead::Encrypted(secret)) = reply else { return reply };
    let Secret { organization, name, encrypted: ciphertext, .. } = *secret;
    let value = ciphertext.and_then(|ciphertext| vault.decrypt(&organization, &name, &ciphertext));
    Reply::ReadSecret(value.map_or(SecretRead::Unreadable, SecretRead::Value))
}

/// A cache of each organization's masker, which is built when a run first ends after the secrets have changed.
#[derive(Default)]
pub(crate) struct Maskers(HashMap<Name, Masker>);

impl Maskers {
    /// Returns the organization's masker, or `None` if the organization has never had a secret.
    pub fn of(&mut self, organization: &Name, state: &State, vault: &Vault) -> Option<&Masker> {
        state.own_secrets_changed_in(organization)?;
        let make = || Masker::of_secrets(vault, &state.secret_values(organization));
        Some(self.0.entry(organization.clone()).or_insert_with(make))
    }

    pub fn forget(&mut self, organization: &Name) {
        self.0.remove(organization);
    }
}
