//! API keys. A revoked key is remembered, so that nothing can add it again.

use std::collections::BTreeMap;

use stepwell_ambient::{HashMap, HashSet};
use stepwell_model::messages::RevokeKey;
use stepwell_model::{ApiKey, Code, Digest, JournalEvent, Name, Refusal, Role, Shard};

use crate::{Decider, State};

/// This limit keeps the list of an organization's keys within one message.
const PER_ORGANIZATION_MAX: usize = 1000;

#[derive(Default)]
pub(crate) struct Keys {
    all: HashMap<Digest, ApiKey>,
    /// The hashes of the keys, by organization and key id.
    ids: HashMap<Name, BTreeMap<Name, Digest>>,
    revoked: HashSet<Digest>,
}

impl Keys {
    pub fn is_known(&self, hash: Digest) -> bool {
        self.all.contains_key(&hash)
    }

    pub fn valid(&self, hash: Digest) -> Option<&ApiKey> {
        if self.revoked.contains(&hash) { None } else { self.all.get(&hash) }
    }

    fn valid_in(&self, organization: &str) -> impl Iterator<Item = &ApiKey> {
        self.ids.get(organization).into_iter().flat_map(BTreeMap::values).filter_map(|hash| self.valid(*hash))
    }

    pub fn list(&self, organization: &str) -> Vec<ApiKey> {
        let mut keys: Vec<ApiKey> = self.valid_in(organization).cloned().collect();
        keys.sort_by_key(|key| key.created_at);
        keys
    }

    pub fn apply_added(&mut self, key: ApiKey) {
        self.ids.entry(key.organization.clone()).or_default().insert(key.id.clone(), key.hash);
        self.all.insert(key.hash, key);
    }

    pub fn apply_revoked(&mut self, hash: Digest) {
        self.revoked.insert(hash);
    }
}

impl State {
    pub(crate) fn key(&self, hash: Digest) -> Option<(ApiKey, Shard)> {
        let key = self.keys.valid(hash)?;
        Some((key.clone(), self.catalog.shard_of(&key.organization)?))
    }
}

impl Decider<'_> {
    pub(crate) fn add_key(&mut self, key: ApiKey) {
        if let Some(organization) = self.state.catalog.assign_shard(&key.organization, self.context.limits.shards) {
            self.emit(JournalEvent::OrganizationAdded(organization));
        }
        if !self.state.keys.is_known(key.hash) {
            self.emit(JournalEvent::KeyAdded(Box::new(ApiKey { created_at: Some(self.context.now), ..key })));
        }
    }

    /// Creates a key and returns it as stored. A repeated request returns the key that the first request created.
    pub(crate) fn create_key(&mut self, key: ApiKey) -> Result<ApiKey, Refusal> {
        let keys = &self.state.keys;
        let hash = key.hash;
        if !keys.is_known(hash) && keys.valid_in(&key.organization).count() >= PER_ORGANIZATION_MAX {
            let message = format!("limit keysPerOrganization={PER_ORGANIZATION_MAX} was reached; revoke some");
            return Err(Refusal::new(Code::InvalidRequest, message));
        }
        // A request with the same idempotency key produces the same secret, even if its other fields differ.
        if keys.all.get(&hash).is_some_and(|first| {
            *first != ApiKey { created_at: first.created_at, unconfirmed: first.unconfirmed, ..key.clone() }
        }) {
            return Err(Refusal::key_reused());
        }
        self.add_key(key);
        let revoked = || Refusal::new(Code::KeyNotFound, "the key that this request made has been revoked since");
        self.state.keys.valid(hash).cloned().ok_or_else(revoked)
    }

    pub(crate) fn revoke_key(&mut self, revoke: RevokeKey) -> Result<ApiKey, Refusal> {
        let RevokeKey { organization, id, by_platform_admin } = revoke;
        let keys = &self.state.keys;
        let key = keys.ids.get(&organization).and_then(|ids| keys.all.get(ids.get(&id)?)).cloned();
        let key = key.ok_or_else(|| Refusal::new(Code::KeyNotFound, format!("there is no key with the id {id:?}")))?;
        if key.platform_admin && !by_platform_admin {
            return Err(Refusal::new(Code::Forbidden, "only a platform admin can revoke a platform admin's key"));
        } else if keys.revoked.contains(&key.hash) {
            return Ok(key);
        }
        if key.role == Role::Admin
            && !keys
                .valid_in(&organization)
                .any(|other| other.role == Role::Admin && other.id != id && !other.unconfirmed)
        {
            let message = format!("{id} is the organization's last admin key; create another first");
            return Err(Refusal::new(Code::LastAdminKey, message));
        }
        self.emit(JournalEvent::KeyRevoked(key.hash));
        Ok(key)
    }
}
