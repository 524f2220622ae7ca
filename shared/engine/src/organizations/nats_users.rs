//! Creates organizations, and sets their NATS credentials.

use stepwell_ambient::HashMap;
use stepwell_model::messages::{CreateOrganization, SetNatsPassword};
use stepwell_model::{ApiKey, Code, Digest, JournalEvent, NATS_ACCOUNTS, Name, NatsUser, Position, Refusal};

use crate::Decider;

/// The NATS user of each organization, with the position of its last change.
#[derive(Default)]
pub(crate) struct NatsUsers(HashMap<Name, (NatsUser, Position)>);

impl NatsUsers {
    pub fn get(&self, organization: &str) -> Option<&NatsUser> {
        self.0.get(organization).map(|(user, _)| user)
    }

    pub fn apply(&mut self, user: NatsUser, position: Position) {
        self.0.insert(user.organization.clone(), (user, position));
    }

    /// Returns the organization's user with a new password, in its current account or else in the next free account.
    fn with_password(&self, organization: Name, password_hash: Digest) -> Result<NatsUser, Refusal> {
        let account = self.get(&organization).map_or(self.0.len() as u32, |user| user.account);
        if account >= NATS_ACCOUNTS {
            return Err(Refusal::new(Code::InvalidRequest, format!("limit organizations={NATS_ACCOUNTS} was reached")));
        }
        Ok(NatsUser { organization, account, password_hash, unconfirmed: false })
    }
}

impl Decider<'_> {
    /// Creates an organization, and returns its first key as stored.
    pub(crate) fn create_organization(&mut self, create: CreateOrganization) -> Result<ApiKey, Refusal> {
        let CreateOrganization { first_key, password_hash } = create;
        let name = &first_key.organization;
        if self.state.keys.is_known(first_key.hash) {
            return self.create_key(first_key);
        } else if self.state.catalog.shard_of(name).is_some() {
            return Err(Refusal::new(
                Code::OrganizationExists,
                format!("there is an organization named {name:?} already"),
            ));
        }
        let user = self.state.nats_users.with_password(name.clone(), password_hash)?;
        self.emit(JournalEvent::NatsUserSet(user));
        self.create_key(first_key)
    }

    pub(crate) fn set_nats_password(&mut self, change: SetNatsPassword) -> Result<NatsUser, Refusal> {
        let SetNatsPassword { organization, password_hash, seen } = change;
        let users = &self.state.nats_users;
        self.state.catalog.shard_of(&organization).ok_or_else(|| Refusal::no_such_organization(&organization))?;
        let user = users.with_password(organization, password_hash)?;
        match users.0.get(&user.organization) {
            Some((current, _)) if *current == user => {}
            Some((_, changed_in)) if *changed_in > seen => {
                let message = "the credentials were replaced at the same moment; try again";
                return Err(Refusal::new(Code::ConcurrentChange, message));
            }
            _ => self.emit(JournalEvent::NatsUserSet(user.clone())),
        }
        Ok(user)
    }
}
