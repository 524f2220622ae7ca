//! Decrypting a secret on its way to a run's holder. A reply is never stored.

use stepwell_model::access::{Secret, SecretRead};
use stepwell_model::command::Reply;
use stepwell_vault::Vault;

/// Any other reply stays as it is.
pub(crate) fn open(vault: &Vault, reply: Reply) -> Reply {
    let Reply::ReadSecret(SecretRead::Sealed(secret)) = reply else { return reply };
    let Secret { organization, name, sealed, .. } = *secret;
    let value = sealed.and_then(|sealed| vault.open(&organization, &name, &sealed));
    Reply::ReadSecret(value.map_or(SecretRead::Unreadable, SecretRead::Value))
}
