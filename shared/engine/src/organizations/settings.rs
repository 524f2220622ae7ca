//! An organization's settings.

use stepwell_ambient::HashMap;
use stepwell_model::messages::SetOrganization;
use stepwell_model::{
    Code, DEFAULT_POOL, JournalEvent, Name, OrganizationSettings, Plan, Position, Refusal, STANDARD_PLAN,
    check_pool_name,
};

use crate::{Decider, State};

#[derive(Default)]
pub(crate) struct Organizations {
    /// The settings of each organization that has any, with the position of their last change.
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

impl State {
    pub fn pool_of(&self, organization: &str) -> Name {
        self.organizations.get(organization).pool.clone().unwrap_or(DEFAULT_POOL)
    }
}

impl Decider<'_> {
    /// Returns the organization's plan, or `None` if the plan has no limits. A plan that has been removed from the
    /// settings counts as the standard plan.
    pub(crate) fn organization_plan(&self, organization: &str) -> Option<Box<Plan>> {
        let plans = &self.context.limits.plans;
        let name = self.state.organizations.get(organization).plan.as_ref();
        let plan = name.and_then(|name| plans.get(name)).or_else(|| plans.get(&STANDARD_PLAN))?;
        (*plan != Plan::default()).then(|| Box::new(plan.clone()))
    }

    pub(crate) fn set_organization(&mut self, change: SetOrganization) -> Result<(), Refusal> {
        let SetOrganization { organization, settings, seen } = change;
        let plans = &self.context.limits.plans;
        let invalid = |message| Refusal::new(Code::InvalidRequest, message);
        if let Some(pool) = settings.pool.as_deref() {
            check_pool_name(pool).map_err(invalid)?;
        }
        if let Some(plan) = settings.plan.as_ref().filter(|plan| !plans.contains_key(*plan)) {
            let known: Vec<&str> = plans.keys().map(Name::as_str).collect();
            return Err(invalid(format!("there is no plan {plan:?}; there are {}", known.join(", "))));
        }
        if *self.state.organizations.get(&organization) == settings {
            return Ok(());
        } else if self.state.organizations.set.get(&organization).is_some_and(|(_, changed_in)| *changed_in > seen) {
            return Err(Refusal::concurrent_change(format_args!("{organization:?}")));
        }
        self.emit(JournalEvent::OrganizationSet { organization: organization.clone(), settings });
        self.requeue(&organization, &[]);
        Ok(())
    }
}
