//! Organizations' secrets, which are encrypted all the while that the core has them.

use std::collections::BTreeMap;

use stepwell_ambient::HashMap;
use stepwell_model::access::{ReadSecret, Secret, SecretRead, SetSecret};
use stepwell_model::{Code, Event, Name, Phase, Position, Refusal, Timestamp};

use crate::{Decider, State};

const PER_ORGANIZATION_MAX: usize = 1000;

/// By organization and name, each with the position of its last change. A deleted one stays to fence late commands.
#[derive(Default)]
pub(crate) struct Secrets(HashMap<Name, BTreeMap<Name, (Secret, Position)>>);

impl Secrets {
    pub fn get(&self, organization: &str, name: &str) -> Option<&(Secret, Position)> {
        self.0.get(organization)?.get(name)
    }

    pub fn names(&self, organization: &str) -> Vec<(Name, Timestamp)> {
        let all = self.0.get(organization).into_iter().flat_map(BTreeMap::values);
        all.filter(|(secret, _)| secret.sealed.is_some()).map(|(secret, _)| (secret.name.clone(), secret.at)).collect()
    }

    pub fn apply(&mut self, secret: Secret, position: Position) {
        self.0.entry(secret.organization.clone()).or_default().insert(secret.name.clone(), (secret, position));
    }
}

impl State {
    pub(crate) fn read_secret(&self, ReadSecret { run, holder, name }: &ReadSecret) -> SecretRead {
        let held = self
            .run(*run)
            .filter(|run| matches!(run.phase, Phase::Claimed { holder: current, .. } if current == *holder));
        let Some(run) = held else { return SecretRead::NotHolder };
        match self.secrets.get(&run.organization, name) {
            Some((secret, _)) if secret.sealed.is_some() => SecretRead::Sealed(Box::new(secret.clone())),
            _ => SecretRead::Missing,
        }
    }
}

impl Decider<'_> {
    /// Gives the time of the change.
    pub(crate) fn set_secret(&mut self, change: SetSecret) -> Result<Timestamp, Refusal> {
        let (SetSecret { organization, name, sealed, seen }, secrets) = (change, &self.state.secrets);
        let exists = match secrets.get(&organization, &name) {
            Some((current, changed_in)) if *changed_in > seen => {
                let changed = || Refusal::changed_meanwhile(format_args!("the secret {name:?}"));
                let is_repeat = current.sealed == sealed;
                return if is_repeat { Ok(current.at) } else { Err(changed()) };
            }
            current => current.is_some_and(|(current, _)| current.sealed.is_some()),
        };
        if !exists && sealed.is_none() {
            return Err(Refusal::new(Code::SecretNotFound, format!("there is no secret named {name:?}")));
        } else if !exists && secrets.names(&organization).len() >= PER_ORGANIZATION_MAX {
            let message = format!("limit secretsPerOrganization={PER_ORGANIZATION_MAX} was reached; delete some");
            return Err(Refusal::new(Code::InvalidRequest, message));
        }
        let at = self.context.now;
        self.emit(Event::SecretSet(Box::new(Secret { organization, name, sealed, at })));
        Ok(at)
    }
}
