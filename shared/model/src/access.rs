//! Keys, NATS users and secrets: what is kept of them, and the commands about them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{ApiKey, Code, Digest, Holder, Name, Position, Refusal, RunId, Timestamp};

/// NATS's settings have this many accounts for organizations, since none can be added while it runs.
pub const NATS_ACCOUNTS: u32 = 256;

/// An organization's NATS credentials from the API.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NatsUser {
    pub organization: Name,
    /// Below [`NATS_ACCOUNTS`]. No other organization ever has it.
    pub account: u32,
    pub password_hash: Digest,
    /// The password came from a backup, and does not work until an admin confirms it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unconfirmed: bool,
}

impl NatsUser {
    pub fn hash(password: &str) -> Digest {
        Digest::of(&[b"nats password", password.as_bytes()])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Secret {
    pub organization: Name,
    pub name: Name,
    /// Encrypted. Nothing once it is deleted.
    pub sealed: Option<Bytes>,
    pub at: Timestamp,
}

/// For shard 0. Unlike [`crate::command::AddKey`], it is held to the limit on keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateKey(pub ApiKey);

/// For shard 0.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RevokeKey {
    pub organization: Name,
    pub id: Name,
    pub by_platform_admin: bool,
}

/// For shard 0: an organization's keys that are not revoked, oldest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetKeys(pub Name);

/// For shard 0.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateOrganization {
    /// It names the organization.
    pub first_key: ApiKey,
    pub password_hash: Digest,
}

/// For shard 0.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetNatsPassword {
    pub organization: Name,
    pub password_hash: Digest,
    /// As in [`crate::command::SetOrganization`].
    pub seen: Position,
}

/// For shard 0.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetNatsUser(pub Name);

/// Lets a restored credential work again. A webhook's is for the organization's shard, and the others for shard 0.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConfirmCredential {
    pub organization: Name,
    pub credential: Credential,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Credential {
    /// With its hash.
    #[serde(rename = "ApiKey")]
    ApiKey(Digest),
    /// With its workflow.
    #[serde(rename = "WebhookUrl")]
    WebhookUrl(Name),
    #[serde(rename = "NatsPassword")]
    NatsPassword,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetSecret {
    pub organization: Name,
    pub name: Name,
    /// Nothing deletes it.
    pub sealed: Option<Bytes>,
    /// As in [`crate::command::SetOrganization`].
    pub seen: Position,
}

/// An organization's secrets by name, each with the time at which it was set.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetSecretNames(pub Name);

/// A page of every value that an organization's secrets have or have had, so that an ingress can mask them.
/// The reply is None if none has changed after `since`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetSecretValues {
    pub organization: Name,
    pub since: Position,
    /// The name and time of the last value of the page before. A value keeps both when it is replaced.
    pub after: Option<(Name, Timestamp)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretValues {
    /// Encrypted, and ordered by name and time.
    pub values: Vec<Secret>,
    pub more: bool,
}

/// The organization is the run's, so that the sender cannot choose it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadSecret {
    pub run: RunId,
    pub holder: Holder,
    pub name: Name,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SecretRead {
    /// From the core, which has no key. The scheduler opens it before it answers.
    #[serde(rename = "Sealed")]
    Sealed(Box<Secret>),
    #[serde(rename = "Value")]
    Value(String),
    #[serde(rename = "Missing")]
    Missing,
    /// It was encrypted under another key.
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
