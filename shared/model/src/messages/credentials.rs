//! Commands that read and change API keys, NATS users and secrets.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{ApiKey, Code, Digest, Holder, Name, Position, Refusal, RunId, Secret, Timestamp};

/// Asks shard 0 to create an API key. Unlike `AddKey`, this command enforces the limit on the number of keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateKey(pub ApiKey);

/// Asks shard 0 to revoke an API key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RevokeKey {
    pub organization: Name,
    pub id: Name,
    pub by_platform_admin: bool,
}

/// Asks shard 0 for an organization's API keys that are not revoked, oldest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetKeys(pub Name);

/// Asks shard 0 to create an organization.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateOrganization {
    /// The organization's first API key, which also supplies the organization's name.
    pub first_key: ApiKey,
    pub password_hash: Digest,
}

/// Asks shard 0 to set an organization's NATS password.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetNatsPassword {
    pub organization: Name,
    pub password_hash: Digest,
    /// The shard's position as the sender knew it, so that a late copy of the command cannot undo a newer change.
    pub seen: Position,
}

/// Asks shard 0 for an organization's NATS user.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetNatsUser(pub Name);

/// Lets a restored credential work again. The command goes to the organization's shard for a webhook URL, and to shard
/// 0 for any other credential.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConfirmCredential {
    pub organization: Name,
    pub credential: Credential,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Credential {
    /// The API key with this hash.
    #[serde(rename = "ApiKey")]
    ApiKey(Digest),
    /// The webhook URL of this workflow.
    #[serde(rename = "WebhookUrl")]
    WebhookUrl(Name),
    #[serde(rename = "NatsPassword")]
    NatsPassword,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetSecret {
    pub organization: Name,
    pub name: Name,
    /// The encrypted value, or `None` to delete the secret.
    pub encrypted: Option<Bytes>,
    /// The shard's position as the sender knew it, so that a late copy of the command cannot undo a newer change.
    pub seen: Position,
}

/// Asks for the names of an organization's secrets, each with the time at which the secret was set.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetSecretNames(pub Name);

/// Asks for a page of the current and past values of an organization's secrets, so that an ingress can mask them. The
/// reply is `None` if no secret has changed after `since`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetSecretValues {
    pub organization: Name,
    pub since: Position,
    /// The name and time of the last value on the previous page. A value keeps its name and time when it is replaced.
    pub after: Option<(Name, Timestamp)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretValues {
    /// The encrypted values, ordered by name and time.
    pub values: Vec<Secret>,
    pub more: bool,
}

/// Asks for a secret's value on behalf of a run. The organization comes from the run, so the sender cannot choose it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadSecret {
    pub run: RunId,
    pub holder: Holder,
    pub name: Name,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SecretRead {
    /// The engine returns this variant, because it has no key. The scheduler decrypts the secret before it replies.
    #[serde(rename = "Sealed")]
    Encrypted(Box<Secret>),
    #[serde(rename = "Value")]
    Value(String),
    #[serde(rename = "Missing")]
    Missing,
    /// The secret was encrypted with a different key.
    #[serde(rename = "Unreadable")]
    Unreadable,
    #[serde(rename = "NotHolder")]
    NotHolder,
}

impl Refusal {
    pub fn no_such_organization(name: &str) -> Self {
        Self::new(Code::OrganizationNotFound, format!("there is no organization named {name:?}"))
    }
}

/// Asks shard 0 to add an API key, and also the key's organization if that is new.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddKey(pub ApiKey);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetKey(pub Digest);
