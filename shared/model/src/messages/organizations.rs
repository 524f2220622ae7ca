//! Commands that read and change organizations.

use serde::{Deserialize, Serialize};

use crate::{Name, Position};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetOrganization {
    pub organization: Name,
    pub settings: crate::OrganizationSettings,
    /// The shard's position as the sender knew it, so that a late copy of the command cannot undo a newer change.
    pub seen: Position,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetOrganization(pub Name);

/// Asks shard 0 which shard an organization is on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetShard(pub Name);

/// Asks shard 0 for all organizations.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetOrganizations;
