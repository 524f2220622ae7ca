//! API keys, NATS users and secrets, as they are stored.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, Name, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApiKey {
    pub id: Name,
    pub organization: Name,
    pub role: Role,
    pub hash: Digest,
    #[serde(default)]
    pub owner: Option<Name>,
    #[serde(default)]
    pub name: Option<Name>,
    /// Whether the key may manage organizations and other platform admin keys.
    #[serde(default)]
    pub platform_admin: bool,
    /// When the key was created. The scheduler sets this field.
    #[serde(default)]
    pub created_at: Option<Timestamp>,
    /// The key came from a backup, and does not work until an admin confirms it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unconfirmed: bool,
}

impl ApiKey {
    pub fn generate_secret() -> String {
        Self::secret_of(stepwell_ambient::random())
    }

    pub fn secret_of(random: [u8; 32]) -> String {
        format!("sw_{}", hex::encode(&random[..24]))
    }

    pub fn new(hash: Digest, organization: Name, role: Role) -> Self {
        let id = format!("key_{:.12}", hash.to_string()).into();
        Self {
            id,
            organization,
            role,
            hash,
            owner: None,
            name: None,
            platform_admin: false,
            created_at: None,
            unconfirmed: false,
        }
    }

    /// Returns the name under which records show the key's user.
    pub fn actor(&self) -> Name {
        self.owner.clone().unwrap_or_else(|| self.id.clone())
    }

    /// Hashes a key's secret. A fast hash is enough, because secrets are random and long.
    pub fn hash(secret: &str) -> Digest {
        Digest::of(&[b"api key", secret.as_bytes()])
    }
}

/// What an API key may do. Each role may do everything that the roles before it may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// The role for workers, which take tasks. It may not even read runs.
    Worker,
    Viewer,
    Operator,
    Developer,
    Admin,
}

/// The number of accounts that the NATS configuration reserves for organizations. Accounts cannot be added while NATS
/// is running.
pub const NATS_ACCOUNTS: u32 = 256;

/// The NATS credentials that the API has issued to an organization.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NatsUser {
    pub organization: Name,
    /// The account's number, which is below [`NATS_ACCOUNTS`]. No other organization ever gets the same number.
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
    /// The encrypted value, or `None` once the secret is deleted.
    pub encrypted: Option<Bytes>,
    pub at: Timestamp,
}
