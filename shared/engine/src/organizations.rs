//! What a platform admin sets for an organization.

use foldhash::HashMap;
use stepwell_model::command::SetOrganization;
use stepwell_model::{Code, Event, Name, OrganizationSettings, Position, Refusal};

use crate::Decider;

#[derive(Default)]
pub(crate) struct Organizations {
    /// Each with the position of its last change.
    set: HashMap<Name, (OrganizationSettings, Position)>,
    unset: OrganizationSettings,
}

impl Organizations {
    pub fn get(&self, organization: &str) -> &OrganizationSettings {
        self.set.get(organization).map_or(&self.unset, |(settings, _)| settings)
    }

    pub fn apply(&mut self, organization: Name, settings: OrganizationSettings, position: Position) {
        self.set.insert(organization, (settings, position));
    }
}

impl Decider<'_> {
    pub(crate) fn set_organization(&mut self, change: SetOrganization) -> Result<(), Refusal> {
        let SetOrganization { organization, settings, seen } = change;
        if *self.state.organizations.get(&organization) == settings {
            return Ok(());
        } else if self.state.organizations.set.get(&organization).is_some_and(|(_, changed_in)| *changed_in > seen) {
            let message = format!("{organization:?} was changed at the same moment; try again");
            return Err(Refusal::new(Code::ConcurrentChange, message));
        }
        self.emit(Event::OrganizationSet(organization, settings));
        Ok(())
    }
}
