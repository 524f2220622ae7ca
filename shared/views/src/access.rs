//! API keys, organizations, secrets, and credentials that were restored from a backup.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stepwell_model::{ApiKey, Name, OrganizationSettings, Role, Shard, Timestamp};

use crate::Extensible;
use crate::json::serialize_set_fields;

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewKey {
    pub owner: Name,
    pub role: Role,
    pub name: Option<Name>,
    #[serde(default)]
    pub platform_admin: bool,
}

/// An API key.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Key")]
pub struct KeyView {
    pub id: Name,
    pub owner: Option<Name>,
    pub name: Option<Name>,
    pub role: Extensible<Role>,
    pub platform_admin: bool,
    pub created_at: Option<Timestamp>,
    /// True if the key was restored from a backup. It does not work until an admin confirms it.
    pub unconfirmed: Option<bool>,
    pub api_key: Option<String>,
}

impl From<ApiKey> for KeyView {
    fn from(ApiKey { id, owner, name, role, platform_admin, created_at, unconfirmed, .. }: ApiKey) -> Self {
        Self {
            id,
            owner,
            name,
            role: role.into(),
            platform_admin,
            created_at,
            unconfirmed: unconfirmed.then_some(true),
            api_key: None,
        }
    }
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewOrganization {
    pub name: Name,
    /// The owner of the organization's first API key.
    pub owner: Option<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Organization")]
pub struct OrganizationView {
    pub name: Name,
    pub shard: Shard,
    #[serde(flatten, serialize_with = "serialize_set_fields")]
    pub settings: OrganizationSettings,
}

/// An organization's new credentials. They appear only in this response, so store them now.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Credentials {
    pub name: Name,
    pub key_id: Option<Name>,
    pub api_key: Option<String>,
    pub nats_url: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Secret")]
pub struct SecretView {
    pub name: String,
    pub updated_at: Timestamp,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeletedSecret {
    pub name: String,
    pub deleted_at: Timestamp,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretValue {
    pub value: String,
}

/// A credential that was restored from a backup. It does not work until an admin confirms it.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RestoredCredential {
    pub organization: Name,
    /// The id of an API key, `webhook:` followed by a workflow's name, or `nats`.
    pub id: String,
    pub r#type: Extensible<CredentialType>,
    /// The owner of an API key. Only API keys have `owner`, `name`, `role` and `platformAdmin`.
    pub owner: Option<Name>,
    pub name: Option<Name>,
    pub role: Option<Extensible<Role>>,
    pub platform_admin: Option<bool>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum CredentialType {
    ApiKey,
    WebhookUrl,
    NatsPassword,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Confirmation {
    /// The organization that the credentials belong to. The default is the caller's organization. Only a platform admin
    /// may name another organization.
    pub organization: Option<Name>,
    #[serde(default)]
    pub ids: Vec<String>,
    /// Confirms all of the organization's restored credentials that the caller may confirm. Use it instead of `ids`.
    #[serde(default)]
    pub all: bool,
}

/// A ticket for signing in to the console. The session has the permissions of the API key that requested the ticket.
#[derive(Serialize, Deserialize)]
pub struct ConsoleTicket {
    pub ticket: String,
}
