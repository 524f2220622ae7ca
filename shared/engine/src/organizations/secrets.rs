//! Organizations' secrets. The engine only ever has them in encrypted form.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stepwell_ambient::HashMap;
use stepwell_model::messages::{GetSecretValues, ReadSecret, SecretRead, SecretValues, SetSecret};
use stepwell_model::{Code, JournalEvent, MIB, Name, Phase, Position, Refusal, Secret, Timestamp};

use crate::{Decider, State};

const PER_ORGANIZATION_MAX: usize = 1000;
/// An organization's former values are retained for masking, up to these limits.
const RETIRED_MAX: usize = 5000;
const RETIRED_BYTES_MAX: usize = 2 * MIB;
const PAGE_BYTES: usize = 256 * 1024;

#[derive(Default)]
pub(crate) struct Secrets {
    organizations: HashMap<Name, OrganizationSecrets>,
    /// The position of the last change in any organization.
    changed_in: Option<Position>,
}

#[derive(Default)]
struct OrganizationSecrets {
    /// The secrets by name, each with the position of its last change. A deleted secret stays to fence late commands.
    current: BTreeMap<Name, (Secret, Position)>,
    /// Values that were replaced or deleted, by name and by the time at which they were set. Runs may still hold them.
    retired: BTreeMap<(Name, Timestamp), Secret>,
    changed_in: Position,
}

fn size(secret: &Secret) -> usize {
    secret.encrypted.as_ref().map_or(0, |encrypted| encrypted.len())
}

impl Secrets {
    pub fn get(&self, organization: &str, name: &str) -> Option<&(Secret, Position)> {
        self.organizations.get(organization)?.current.get(name)
    }

    pub fn names(&self, organization: &str) -> Vec<(Name, Timestamp)> {
        let all = self.organizations.get(organization).into_iter().flat_map(|own| own.current.values());
        all.filter(|(secret, _)| secret.encrypted.is_some())
            .map(|(secret, _)| (secret.name.clone(), secret.at))
            .collect()
    }

    pub fn apply(&mut self, secret: Secret, position: Position) {
        let own = self.organizations.entry(secret.organization.clone()).or_default();
        own.current.insert(secret.name.clone(), (secret, position));
        own.changed_in = position;
        self.changed_in = Some(position);
    }

    pub fn apply_retired(&mut self, secret: Secret) {
        let retired = &mut self.organizations.entry(secret.organization.clone()).or_default().retired;
        let key = (secret.name.clone(), secret.at);
        if secret.encrypted.is_some() {
            retired.insert(key, secret);
        } else {
            retired.remove(&key);
        }
    }

    /// Returns the former value to forget, if there are too many. It is the oldest value of the secret that has the
    /// most, so that a token which is replaced every hour does not push out the only former value of another secret.
    fn surplus(&self, organization: &str) -> Option<&Secret> {
        let retired = &self.organizations.get(organization)?.retired;
        if retired.len() <= RETIRED_MAX && retired.values().map(size).sum::<usize>() <= RETIRED_BYTES_MAX {
            return None;
        }
        let mut by_name = BTreeMap::<&Name, (usize, &Secret)>::new();
        for secret in retired.values() {
            by_name.entry(&secret.name).or_insert((0, secret)).0 += 1;
        }
        by_name.into_values().max_by_key(|(count, oldest)| (*count, Reverse(oldest.at))).map(|(_, oldest)| oldest)
    }
}

impl State {
    /// Returns the position of the last change to any secret of the shard, if there has been a change.
    pub fn secrets_changed_in(&self) -> Option<Position> {
        self.secrets.changed_in
    }

    /// Returns the position of the last change to the organization's secrets, or `None` if it has never had a secret.
    pub fn own_secrets_changed_in(&self, organization: &str) -> Option<Position> {
        self.secrets.organizations.get(organization).map(|own| own.changed_in)
    }

    /// Returns the current and former values, encrypted, and ordered by name and time.
    pub fn secret_values(&self, organization: &str) -> Vec<&Secret> {
        let Some(own) = self.secrets.organizations.get(organization) else { return Vec::new() };
        let current = own.current.values().map(|(secret, _)| secret).filter(|secret| secret.encrypted.is_some());
        let mut values: Vec<&Secret> = current.chain(own.retired.values()).collect();
        values.sort_by_key(|secret| (&secret.name, secret.at));
        values
    }

    pub(crate) fn page_of_secret_values(&self, get: &GetSecretValues) -> Option<SecretValues> {
        if self.own_secrets_changed_in(&get.organization)? <= get.since {
            return None;
        }
        let mut values = self.secret_values(&get.organization);
        values.retain(|secret| Some((secret.name.clone(), secret.at)) > get.after);
        let page =
            stepwell_model::pieces(&values, PAGE_BYTES, stepwell_model::codec::length).next().unwrap_or_default();
        Some(SecretValues { values: page.iter().copied().cloned().collect(), more: page.len() < values.len() })
    }

    pub(crate) fn read_secret(&self, ReadSecret { run, holder, name }: &ReadSecret) -> SecretRead {
        let held = self
            .run(*run)
            .filter(|run| matches!(run.phase, Phase::Claimed { holder: current, .. } if current == *holder));
        let Some(run) = held else { return SecretRead::NotHolder };
        match self.secrets.get(&run.organization, name) {
            Some((secret, _)) if secret.encrypted.is_some() => SecretRead::Encrypted(Box::new(secret.clone())),
            _ => SecretRead::Missing,
        }
    }
}

impl Decider<'_> {
    /// Sets or deletes a secret, and returns the time of the change.
    pub(crate) fn set_secret(&mut self, change: SetSecret) -> Result<Timestamp, Refusal> {
        let SetSecret { organization, name, encrypted, seen } = change;
        let secrets = &self.state.secrets;
        let exists = match secrets.get(&organization, &name) {
            Some((current, changed_in)) if *changed_in > seen => {
                let changed = || Refusal::concurrent_change(format_args!("the secret {name:?}"));
                let is_repeat = current.encrypted == encrypted;
                return if is_repeat { Ok(current.at) } else { Err(changed()) };
            }
            current => current.is_some_and(|(current, _)| current.encrypted.is_some()),
        };
        if !exists && encrypted.is_none() {
            return Err(Refusal::new(Code::SecretNotFound, format!("there is no secret named {name:?}")));
        } else if !exists && secrets.names(&organization).len() >= PER_ORGANIZATION_MAX {
            let message = format!("limit secretsPerOrganization={PER_ORGANIZATION_MAX} was reached; delete some");
            return Err(Refusal::new(Code::InvalidRequest, message));
        }
        let mut at = self.context.now;
        if let Some((previous, _)) = secrets.get(&organization, &name).cloned() {
            // The time distinguishes the values of a secret, so it must increase even if the clock does not.
            at = at.max(Timestamp(previous.at.0 + 1));
            if exists {
                self.emit(JournalEvent::SecretRetired(Box::new(previous)));
            }
        }
        while let Some(surplus) = self.state.secrets.surplus(&organization).cloned() {
            self.emit(JournalEvent::SecretRetired(Box::new(Secret { encrypted: None, ..surplus })));
        }
        self.emit(JournalEvent::SecretSet(Box::new(Secret { organization, name, encrypted, at })));
        Ok(at)
    }
}
