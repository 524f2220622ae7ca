//! Workflows, their versions, and API keys.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use stepwell_model::command::{Deploy, GetWorkflows};
use stepwell_model::{
    ApiKey, Code, Digest, Event, Name, Position, Published, Refusal, Timestamp, TriggerRule, Version,
};

/// All the runs that one event starts go into one commit, which this keeps within a message's size.
const WORKFLOWS_PER_EVENT_MAX: usize = 500;
const PAGE_LENGTH: usize = 50;

#[derive(Default)]
pub(crate) struct Catalog {
    organizations: HashMap<Name, Organization>,
    keys: HashMap<Digest, ApiKey>,
}

#[derive(Default)]
struct Organization {
    workflows: BTreeMap<Name, Workflow>,
    /// The workflows whose published version triggers on an event.
    listeners: HashMap<Name, BTreeSet<Name>>,
}

#[derive(Default)]
struct Workflow {
    versions: HashMap<Name, Version>,
    published: Option<Published>,
    published_in: Position,
}

fn events_of(version: &Version) -> impl Iterator<Item = &Name> {
    version.triggers.iter().map(|TriggerRule::Event(event)| event)
}

impl Catalog {
    fn workflow(&self, organization: &str, name: &str) -> Option<&Workflow> {
        self.organizations.get(organization)?.workflows.get(name)
    }

    pub fn published(&self, organization: &str, workflow: &str) -> Option<&Version> {
        Some(&self.workflow(organization, workflow)?.published.as_ref()?.version)
    }

    pub fn version(&self, organization: &str, workflow: &str, id: &str) -> Option<&Version> {
        self.workflow(organization, workflow)?.versions.get(id)
    }

    pub fn listeners(&self, organization: &str, event: &str) -> Vec<&Version> {
        let names = self.organizations.get(organization).and_then(|found| found.listeners.get(event));
        names.into_iter().flatten().filter_map(|name| self.published(organization, name)).collect()
    }

    pub fn page(&self, get: &GetWorkflows) -> Vec<Published> {
        let Some(organization) = self.organizations.get(&get.organization) else { return Vec::new() };
        let workflows = organization.workflows.range(get.from.clone()..);
        workflows.filter_map(|(_, workflow)| workflow.published.clone()).take(PAGE_LENGTH).collect()
    }

    pub fn key(&self, hash: Digest) -> Option<&ApiKey> {
        self.keys.get(&hash)
    }

    pub fn add_key(&self, key: ApiKey, events: &mut Vec<Event>) {
        if !self.keys.contains_key(&key.hash) {
            events.push(Event::KeyAdded(Box::new(key)));
        }
    }

    pub fn deploy(&self, deploy: Deploy, now: Timestamp, events: &mut Vec<Event>) -> Result<(), Refusal> {
        let Deploy { organization, mut versions, seen } = deploy;
        versions.retain(|new| self.published(&organization, &new.workflow).is_none_or(|old| old.id != new.id));
        self.check_fan_out(&organization, &versions)?;
        let overtaken = |new: &&Version| {
            self.workflow(&organization, &new.workflow).is_some_and(|workflow| workflow.published_in > seen)
        };
        if let Some(Version { workflow, .. }) = versions.iter().find(overtaken) {
            let message = format!("another deploy published {workflow:?} at the same moment; deploy again");
            return Err(Refusal::new(Code::DeployConflict, message));
        }
        for version in versions {
            let (organization, workflow, id) = (organization.clone(), version.workflow.clone(), version.id.clone());
            if self.version(&organization, &workflow, &id).is_none() {
                events.push(Event::VersionAdded { organization: organization.clone(), version: Box::new(version) });
            }
            events.push(Event::VersionPublished { organization, workflow, version: id, at: now });
        }
        Ok(())
    }

    fn check_fan_out(&self, organization: &str, versions: &[Version]) -> Result<(), Refusal> {
        let mut listeners = BTreeMap::<&Name, BTreeSet<&Name>>::new();
        for version in versions {
            for event in events_of(version) {
                let before = || self.listeners(organization, event).iter().map(|old| &old.workflow).collect();
                listeners.entry(event).or_insert_with(before).insert(&version.workflow);
            }
        }
        match listeners.iter().find(|(_, workflows)| workflows.len() > WORKFLOWS_PER_EVENT_MAX) {
            None => Ok(()),
            Some((event, _)) => Err(Refusal::new(
                Code::InvalidWorkflow,
                format!("limit workflowsPerEvent={WORKFLOWS_PER_EVENT_MAX} was reached by the event {event:?}"),
            )),
        }
    }

    pub fn apply_key(&mut self, key: ApiKey) {
        self.keys.insert(key.hash, key);
    }

    pub fn apply_version(&mut self, organization: Name, version: Version) {
        let workflows = &mut self.organizations.entry(organization).or_default().workflows;
        workflows.entry(version.workflow.clone()).or_default().versions.insert(version.id.clone(), version);
    }

    pub fn apply_publish(&mut self, organization: Name, name: Name, id: Name, at: Timestamp, position: Position) {
        let Organization { workflows, listeners } = self.organizations.entry(organization).or_default();
        let workflow = workflows.get_mut(&name).expect("a version is added before it is published");
        for event in workflow.published.iter().flat_map(|old| events_of(&old.version)) {
            listeners.entry(event.clone()).or_default().remove(&name);
        }
        let version = workflow.versions[&id].clone();
        for event in events_of(&version) {
            listeners.entry(event.clone()).or_default().insert(name.clone());
        }
        workflow.published = Some(Published { version, at });
        workflow.published_in = position;
    }
}
