//! The catalog of workflows, their versions, and the shard of each organization.
//!
//! This file has the data. `changes` handles deploys and other changes to workflows, and `version_expiry` drops unused
//! versions.

mod changes;
pub(crate) mod version_expiry;

use std::collections::{BTreeMap, BTreeSet};

use stepwell_ambient::HashMap;
use stepwell_model::messages::{Deployed, GetWorkflows};
use stepwell_model::{Controls, Listening, Memo, Name, Position, Program, Published, Shard, Timestamp, Topic, Version};

use crate::catalog::version_expiry::Key;

const PAGE_LENGTH: usize = 40;
/// A page is also limited in bytes, because schemas and the inputs of schedules can make a definition large.
const PAGE_BYTES: usize = 256 * 1024;
const LISTED_VERSIONS_MAX: usize = 1000;

#[derive(Default)]
pub(crate) struct Catalog {
    organizations: HashMap<Name, Organization>,
    shards: BTreeMap<Name, Shard>,
}

#[derive(Default)]
struct Organization {
    workflows: BTreeMap<Name, Workflow>,
    /// The workflows whose published version triggers on a topic.
    listeners: HashMap<Name, BTreeSet<Name>>,
    /// The workflows whose draft may be waiting for a trigger.
    testing: BTreeSet<Name>,
    /// Whether any workflow has had an error or run-finished trigger. If not, the end of a run need not look for one.
    has_watched_ends: bool,
}

#[derive(Default)]
pub(crate) struct Workflow {
    /// The versions by id, each with the time at which it was added.
    versions: HashMap<Name, (Version, Timestamp)>,
    published: Option<Published>,
    pub paused: bool,
    pub controls: Controls,
    pub pins: Memo,
    pub changed_in: Position,
}

pub(crate) fn topics_of(version: &Version) -> impl Iterator<Item = &Name> {
    version.definition.triggers.iter().map(|rule| &rule.event)
}

impl Workflow {
    pub fn published(&self) -> Option<&Version> {
        Some(&self.published.as_ref()?.version)
    }

    pub fn draft(&self) -> &Version {
        &self.versions[&self.controls.draft].0
    }

    /// Returns the version whose triggers fire.
    pub fn triggered(&self) -> Option<&Version> {
        if self.controls.off { None } else { self.published() }
    }

    pub fn is_live(&self) -> bool {
        self.triggered().is_some() && !self.paused
    }

    pub fn listening(&self, now: Timestamp) -> Option<Listening> {
        self.controls.listening.filter(|listening| now < listening.until && !self.is_live())
    }

    pub fn newest_versions(&self) -> Vec<(Timestamp, Name)> {
        let all: BTreeSet<_> = self.versions.iter().map(|(id, (_, at))| (*at, id.clone())).collect();
        all.into_iter().rev().take(LISTED_VERSIONS_MAX).collect()
    }
}

impl Catalog {
    pub fn workflow(&self, organization: &str, name: &str) -> Option<&Workflow> {
        self.organizations.get(organization)?.workflows.get(name)
    }

    pub fn published(&self, organization: &str, workflow: &str) -> Option<&Version> {
        self.workflow(organization, workflow)?.published()
    }

    pub fn version(&self, organization: &str, workflow: &str, id: &str) -> Option<&Version> {
        Some(&self.workflow(organization, workflow)?.versions.get(id)?.0)
    }

    /// Returns the versions that are neither published nor a draft, each with its code.
    pub fn superseded(&self) -> impl Iterator<Item = (Key, Program)> {
        self.organizations.iter().flat_map(|(organization, found)| {
            found.workflows.iter().flat_map(move |(name, workflow)| {
                let current = [Some(workflow.draft()), workflow.published()].map(|version| Some(&version?.id));
                let others = workflow.versions.iter().filter(move |(id, _)| !current.contains(&Some(id)));
                others.map(move |(id, (version, _))| ((organization.clone(), name.clone(), id.clone()), version.code))
            })
        })
    }

    /// Returns the workflows whose published version triggers on the topic, including workflows that are turned off.
    pub fn listeners(&self, organization: &str, topic: &str) -> impl Iterator<Item = (&Name, &Workflow)> {
        let found = self.organizations.get(organization);
        let names = found.and_then(|found| found.listeners.get(topic)).into_iter().flatten();
        names.filter_map(move |name| found?.workflows.get_key_value(name))
    }

    pub fn testing(&self, organization: &str) -> impl Iterator<Item = &Workflow> {
        let found = self.organizations.get(organization).into_iter();
        found.flat_map(|found| found.testing.iter().map(|name| &found.workflows[name]))
    }

    pub fn may_watch_ends(&self, organization: &str) -> bool {
        self.organizations.get(organization).is_some_and(|found| found.has_watched_ends || !found.testing.is_empty())
    }

    pub fn page(&self, get: &GetWorkflows, now: Timestamp) -> Vec<Deployed> {
        let Some(organization) = self.organizations.get(&get.organization) else { return Vec::new() };
        let describe = |workflow: &Workflow| Deployed {
            published: workflow.published.clone(),
            draft: workflow.draft().clone(),
            paused: workflow.paused,
            controls: Controls { listening: workflow.listening(now), ..workflow.controls.clone() },
        };
        let workflows = organization.workflows.range(get.from.clone()..);
        let page: Vec<_> = workflows.map(|(_, workflow)| describe(workflow)).take(PAGE_LENGTH).collect();
        stepwell_model::pieces(&page, PAGE_BYTES, stepwell_model::codec::length).next().unwrap_or_default().to_vec()
    }

    pub fn is_paused(&self, organization: &str, workflow: &str) -> bool {
        self.workflow(organization, workflow).is_some_and(|found| found.paused)
    }

    pub fn shard_of(&self, organization: &str) -> Option<Shard> {
        self.shards.get(organization).copied()
    }

    pub fn organizations(&self) -> Vec<stepwell_model::Organization> {
        self.shards.iter().map(|(name, &shard)| stepwell_model::Organization { name: name.clone(), shard }).collect()
    }

    /// Chooses the shard with the fewest organizations for a new organization, which then stays there. Returns `None`
    /// if the organization already has a shard.
    pub fn assign_shard(&self, name: &Name, shards: Shard) -> Option<stepwell_model::Organization> {
        if self.shards.contains_key(name) {
            return None;
        }
        let shard = (0..shards).min_by_key(|shard| self.shards.values().filter(|taken| *taken == shard).count());
        Some(stepwell_model::Organization { name: name.clone(), shard: shard.unwrap_or_default() })
    }

    pub fn apply_organization(&mut self, organization: stepwell_model::Organization) {
        self.shards.insert(organization.name, organization.shard);
    }

    /// Returns a workflow to modify, and records that the commit at `position` changed it.
    pub fn changed(&mut self, organization: &str, name: &str, position: Position) -> &mut Workflow {
        let workflow = self.organizations.get_mut(organization).and_then(|found| found.workflows.get_mut(name));
        let workflow = workflow.expect("a workflow has a version before anything else");
        workflow.changed_in = position;
        workflow
    }

    pub fn apply_version(&mut self, organization: Name, version: Version, at: Timestamp) {
        let workflows = &mut self.organizations.entry(organization).or_default().workflows;
        let workflow = workflows.entry(version.definition.name.clone()).or_default();
        workflow.versions.insert(version.id.clone(), (version, at));
    }

    pub fn apply_drop(&mut self, (organization, name, id): &Key) {
        if let Some(workflow) = self.organizations.get_mut(organization).and_then(|found| found.workflows.get_mut(name))
        {
            workflow.versions.remove(id);
        }
    }

    pub fn apply_controls(&mut self, organization: Name, name: Name, controls: Controls, position: Position) {
        let is_listening = controls.listening.is_some();
        self.changed(&organization, &name, position).controls = controls;
        crate::state::indexes::set(
            &mut self.organizations.entry(organization).or_default().testing,
            name,
            is_listening,
        );
    }

    pub fn apply_publish(&mut self, organization: Name, name: Name, id: Name, at: Timestamp, position: Position) {
        let workflow = self.changed(&organization, &name, position);
        let version = workflow.versions[&id].0.clone();
        let old = workflow.published.replace(Published { version: version.clone(), at });
        let found = self.organizations.entry(organization).or_default();
        for topic in old.iter().flat_map(|old| topics_of(&old.version)) {
            found.listeners.entry(topic.clone()).or_default().remove(&name);
        }
        for topic in topics_of(&version) {
            found.listeners.entry(topic.clone()).or_default().insert(name.clone());
            if Topic::of(topic).is_run_end() {
                found.has_watched_ends = true;
            }
        }
    }
}
