//! Drops the versions that are neither published nor a draft, once all their runs have expired.

use stepwell_ambient::HashMap;
use stepwell_model::{Acceptance, JournalEvent, Name, Run, Timestamp, Usage, VersionUse};

use crate::{Decider, State};

/// This limit keeps a commit small.
const CHANGES_MAX: usize = 256;

/// An organization, a workflow and a version.
pub(crate) type Key = (Name, Name, Name);

#[derive(Default)]
pub(crate) struct Uses {
    /// The number of runs of each version. A closed run counts until it is recorded, because it would be open again if
    /// the journal were lost.
    runs: HashMap<Key, usize>,
    idle_since: HashMap<Key, Timestamp>,
}

fn key_of(run: &Run) -> Key {
    (run.organization.clone(), run.workflow.clone(), run.version.clone())
}

fn event((organization, workflow, version): Key, usage: Usage) -> JournalEvent {
    JournalEvent::VersionUse(VersionUse { organization, workflow, version, usage })
}

impl Uses {
    pub fn add(&mut self, run: &Run) {
        *self.runs.entry(key_of(run)).or_default() += 1;
    }

    pub fn remove(&mut self, run: &Run) {
        self.runs.entry(key_of(run)).and_modify(|count| *count -= 1);
    }
}

impl State {
    pub(crate) fn apply_use(&mut self, VersionUse { organization, workflow, version, usage }: VersionUse) {
        let key = (organization, workflow, version);
        self.uses.idle_since.remove(&key);
        match usage {
            Usage::Busy => {}
            Usage::Idle(since) => drop(self.uses.idle_since.insert(key, since)),
            Usage::Dropped(_) => {
                self.uses.runs.remove(&key);
                self.catalog.apply_drop(&key);
            }
        }
    }
}

impl Decider<'_> {
    /// Marks the version of a run that is about to start as in use.
    pub(crate) fn use_version(&mut self, Acceptance { organization, workflow, version, .. }: &Acceptance) {
        let key = (organization.clone(), workflow.clone(), version.clone());
        if self.state.uses.idle_since.contains_key(&key) {
            self.emit(event(key, Usage::Busy));
        }
    }

    /// Marks unused versions as idle, and drops expired versions. This reads every version, so call it only
    /// occasionally.
    pub fn retire_versions(&mut self) {
        let uses = &self.state.uses;
        let now = self.context.now;
        let retention = self.context.limits.retention;
        let unused =
            self.state.catalog.superseded().filter(|(key, _)| uses.runs.get(key).is_none_or(|runs| *runs == 0));
        let changes = unused.filter_map(|(key, code)| match uses.idle_since.get(&key) {
            None => Some(event(key, Usage::Idle(now))),
            Some(since) => (!retention.retains_run(Some(*since), now)).then(|| event(key, Usage::Dropped(code))),
        });
        let changes: Vec<JournalEvent> = changes.take(CHANGES_MAX).collect();
        for change in changes {
            self.emit(change);
        }
    }
}
