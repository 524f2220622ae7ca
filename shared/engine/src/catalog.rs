//! Workflows, their versions, and the shard of each organization.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use stepwell_model::command::{Deploy, GetWorkflows, SetPaused};
use stepwell_model::{Code, Event, Name, Position, Program, Published, Refusal, Shard, Timestamp, Version};

use crate::versions::Key;

/// So that an event's receipt fits in a message.
const WORKFLOWS_PER_EVENT_MAX: usize = 500;
const PAGE_LENGTH: usize = 40;
/// Schedules' inputs can make a definition large.
const PAGE_BYTES: usize = 256 * 1024;

#[derive(Default)]
pub(crate) struct Catalog {
    organizations: HashMap<Name, Organization>,
    shards: BTreeMap<Name, Shard>,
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
    changed_in: Position,
}

fn events_of(version: &Version) -> impl Iterator<Item = &Name> {
    version.definition.triggers.iter().map(|rule| &rule.event)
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

    /// Each with its code.
    pub fn unpublished(&self) -> impl Iterator<Item = (Key, Program)> {
        self.organizations.iter().flat_map(|(organization, found)| {
            found.workflows.iter().flat_map(move |(name, Workflow { versions, published, .. })| {
                let others =
                    versions.iter().filter(|(id, _)| published.as_ref().is_none_or(|it| it.version.id != **id));
                others.map(move |(id, version)| ((organization.clone(), name.clone(), id.clone()), version.code))
            })
        })
    }

    pub fn listeners(&self, organization: &str, event: &str) -> Vec<&Version> {
        let names = self.organizations.get(organization).and_then(|found| found.listeners.get(event));
        names.into_iter().flatten().filter_map(|name| self.published(organization, name)).collect()
    }

    pub fn page(&self, get: &GetWorkflows) -> Vec<Published> {
        let Some(organization) = self.organizations.get(&get.organization) else { return Vec::new() };
        let workflows = organization.workflows.range(get.from.clone()..);
        let page: Vec<_> = workflows.filter_map(|(_, workflow)| workflow.published.clone()).take(PAGE_LENGTH).collect();
        stepwell_model::pieces(&page, PAGE_BYTES, stepwell_model::codec::length).next().unwrap_or_default().to_vec()
    }

    pub fn is_paused(&self, organization: &str, workflow: &str) -> bool {
        self.workflow(organization, workflow)
            .and_then(|found| found.published.as_ref())
            .is_some_and(|found| found.paused)
    }

    pub fn shard_of(&self, organization: &str) -> Option<Shard> {
        self.shards.get(organization).copied()
    }

    pub fn organizations(&self) -> Vec<stepwell_model::Organization> {
        self.shards.iter().map(|(name, &shard)| stepwell_model::Organization { name: name.clone(), shard }).collect()
    }

    /// A new organization goes to the shard that has the fewest, and stays there. Nothing for one that has a shard.
    pub fn place(&self, name: &Name, shards: Shard) -> Option<stepwell_model::Organization> {
        (!self.shards.contains_key(name)).then(|| {
            let shard = (0..shards).min_by_key(|shard| self.shards.values().filter(|taken| *taken == shard).count());
            stepwell_model::Organization { name: name.clone(), shard: shard.unwrap_or_default() }
        })
    }

    pub fn set_paused(&self, change: SetPaused, events: &mut Vec<Event>) -> Result<(), Refusal> {
        let SetPaused { organization, workflow, paused, seen } = change;
        self.published(&organization, &workflow).ok_or_else(|| Refusal::no_such_workflow(&workflow))?;
        if self.is_paused(&organization, &workflow) != paused {
            self.check_unchanged(&organization, &workflow, seen)?;
            events.push(Event::WorkflowPaused { organization, workflow, paused });
        }
        Ok(())
    }

    /// Keeps a late copy of a command from undoing a newer one.
    fn check_unchanged(&self, organization: &str, workflow: &str, seen: Position) -> Result<(), Refusal> {
        match self.workflow(organization, workflow) {
            Some(found) if found.changed_in > seen => Err(Refusal::new(
                Code::ConcurrentChange,
                format!("{workflow:?} was changed at the same moment; try again"),
            )),
            _ => Ok(()),
        }
    }

    pub fn deploy(&self, deploy: Deploy, now: Timestamp, events: &mut Vec<Event>) -> Result<(), Refusal> {
        let Deploy { organization, mut versions, seen } = deploy;
        versions.retain(|new| self.published(&organization, &new.definition.name).is_none_or(|old| old.id != new.id));
        self.check_fan_out(&organization, &versions)?;
        versions.iter().try_for_each(|new| self.check_unchanged(&organization, &new.definition.name, seen))?;
        for version in versions {
            let (organization, workflow, id) =
                (organization.clone(), version.definition.name.clone(), version.id.clone());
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
                let before = || self.listeners(organization, event).iter().map(|old| &old.definition.name).collect();
                listeners.entry(event).or_insert_with(before).insert(&version.definition.name);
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

    pub fn apply_organization(&mut self, organization: stepwell_model::Organization) {
        self.shards.insert(organization.name, organization.shard);
    }

    pub fn apply_pause(&mut self, organization: &str, name: &str, paused: bool, position: Position) {
        let workflow = self.organizations.get_mut(organization).and_then(|found| found.workflows.get_mut(name));
        let workflow = workflow.expect("only a published workflow is paused");
        workflow.changed_in = position;
        workflow.published.iter_mut().for_each(|published| published.paused = paused);
    }

    pub fn apply_version(&mut self, organization: Name, version: Version) {
        let workflows = &mut self.organizations.entry(organization).or_default().workflows;
        workflows.entry(version.definition.name.clone()).or_default().versions.insert(version.id.clone(), version);
    }

    pub fn apply_drop(&mut self, (organization, name, id): &Key) {
        if let Some(workflow) = self.organizations.get_mut(organization).and_then(|it| it.workflows.get_mut(name)) {
            workflow.versions.remove(id);
        }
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
        let paused = workflow.published.as_ref().is_some_and(|old| old.paused);
        workflow.published = Some(Published { version, at, paused });
        workflow.changed_in = position;
    }
}
