//! Indexes the steps that wait for events, and the events of the last minute, by a hash of the matched fields.
//!
//! So an event costs one hash lookup for each set of paths in use, however many steps wait.

use std::collections::{BTreeMap, BTreeSet};

use stepwell_ambient::HashMap;
use stepwell_model::{Broadcast, Digest, Document, LOOK_BACK, Name, Pattern, RunId, StepId, Timestamp, Value};

/// An organization and an event's name.
type Topic = (Name, Name);
type Paths = Vec<Name>;
/// The waiting steps, ordered by the hash of the values that each step waits for.
type Waits = BTreeSet<(Digest, RunId, StepId)>;

#[derive(Default)]
pub(crate) struct Listening {
    waits: HashMap<Topic, HashMap<Paths, Waits>>,
    kept: BTreeMap<Timestamp, Broadcast>,
    kept_by_topic: HashMap<Topic, Kept>,
    pub kept_bytes: usize,
    /// The time of the newest event that was retained.
    pub newest: Timestamp,
}

#[derive(Default)]
struct Kept {
    times: BTreeSet<Timestamp>,
    /// These indexes are caches, which are brought up to date when a step looks back.
    indexes: HashMap<Paths, Index>,
}

#[derive(Default)]
struct Index {
    reaches: Timestamp,
    by_values: BTreeSet<(Digest, Timestamp)>,
    by_time: BTreeMap<Timestamp, Digest>,
}

fn weight(body: &Document) -> usize {
    256 + body.value.inline_bytes() + body.outline.as_ref().map_or(0, |outline| outline.len())
}

impl Listening {
    pub fn set_waiting(&mut self, organization: &Name, pattern: &Pattern, run: RunId, step: &StepId, waiting: bool) {
        let (topic, entry) = ((organization.clone(), pattern.event.clone()), (pattern.values, run, step.clone()));
        let shapes = self.waits.entry(topic.clone()).or_default();
        let waits = shapes.entry(pattern.paths.clone()).or_default();
        if waiting {
            waits.insert(entry);
        } else if waits.remove(&entry) && waits.is_empty() {
            shapes.remove(&pattern.paths);
        }
        if shapes.is_empty() {
            self.waits.remove(&topic);
        }
    }

    pub fn matching(&self, organization: &Name, event: &Name, body: &Document) -> Vec<(RunId, StepId)> {
        let mut found = Vec::new();
        for (paths, waits) in self.waits.get(&(organization.clone(), event.clone())).into_iter().flatten() {
            let Some(values) = Pattern::values_in(body, paths) else { continue };
            let least =
                (values, RunId::from_bytes([0; 16]), StepId { name: Name::default(), occurrence: 0, undo: false });
            let same = waits.range(least..).take_while(|(other, ..)| *other == values);
            found.extend(same.map(|(_, run, step)| (*run, step.clone())));
        }
        found.sort();
        found
    }

    pub fn keep(&mut self, broadcast: Broadcast) {
        let topic = (broadcast.organization.clone(), broadcast.event.clone());
        self.kept_by_topic.entry(topic).or_default().times.insert(broadcast.at);
        self.kept_bytes += weight(&broadcast.body);
        self.newest = self.newest.max(broadcast.at);
        self.kept.insert(broadcast.at, broadcast);
    }

    /// Returns the oldest matching event after `after` that the run has not received yet.
    pub fn look_back(
        &mut self,
        organization: &Name,
        pattern: &Pattern,
        after: Timestamp,
        heard: &BTreeSet<Timestamp>,
    ) -> Option<(Timestamp, Value)> {
        let Kept { times, indexes } = self.kept_by_topic.get_mut(&(organization.clone(), pattern.event.clone()))?;
        let index = indexes.entry(pattern.paths.clone()).or_default();
        for &at in times.range(Timestamp(index.reaches.0 + 1)..) {
            index.reaches = at;
            if let Some(values) = Pattern::values_in(&self.kept[&at].body, &pattern.paths) {
                index.by_values.insert((values, at));
                index.by_time.insert(at, values);
            }
        }
        let later = (pattern.values, Timestamp(after.0 + 1))..=(pattern.values, Timestamp(i64::MAX));
        let (_, at) = index.by_values.range(later).find(|(_, at)| !heard.contains(at))?;
        Some((*at, self.kept[at].body.value.clone()))
    }

    pub fn forget(&mut self, now: Timestamp) {
        while let Some(oldest) = self.kept.first_entry().filter(|oldest| *oldest.key() + LOOK_BACK < now) {
            let Broadcast { at, organization, event, body } = oldest.remove();
            self.kept_bytes -= weight(&body);
            let topic = (organization, event);
            let kept = self.kept_by_topic.get_mut(&topic).expect("a kept event is under its topic");
            kept.times.remove(&at);
            kept.indexes.retain(|_, index| {
                if let Some(values) = index.by_time.remove(&at) {
                    index.by_values.remove(&(values, at));
                }
                index.reaches > at
            });
            if kept.times.is_empty() {
                self.kept_by_topic.remove(&topic);
            }
        }
    }
}
