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
pub(crate) struct EventWaits {
    waits: HashMap<Topic, HashMap<Paths, Waits>>,
    retained: BTreeMap<Timestamp, Broadcast>,
    retained_by_topic: HashMap<Topic, RetainedEvents>,
    pub retained_bytes: usize,
    /// The time of the newest event that was retained.
    pub newest: Timestamp,
}

#[derive(Default)]
struct RetainedEvents {
    times: BTreeSet<Timestamp>,
    /// These indexes are caches, which are brought up to date when a step looks back.
    indexes: HashMap<Paths, Index>,
}

#[derive(Default)]
struct Index {
    indexed_until: Timestamp,
    by_values: BTreeSet<(Digest, Timestamp)>,
    by_time: BTreeMap<Timestamp, Digest>,
}

fn weight(body: &Document) -> usize {
    256 + body.value.inline_bytes() + body.outline.as_ref().map_or(0, |outline| outline.len())
}

impl EventWaits {
    pub fn set_waiting(&mut self, organization: &Name, pattern: &Pattern, run: RunId, step: &StepId, waiting: bool) {
        let topic = (organization.clone(), pattern.event.clone());
        let entry = (pattern.values, run, step.clone());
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

    pub fn retain(&mut self, broadcast: Broadcast) {
        let topic = (broadcast.organization.clone(), broadcast.event.clone());
        self.retained_by_topic.entry(topic).or_default().times.insert(broadcast.at);
        self.retained_bytes += weight(&broadcast.body);
        self.newest = self.newest.max(broadcast.at);
        self.retained.insert(broadcast.at, broadcast);
    }

    /// Returns the oldest matching event after `after` that the run has not received yet.
    pub fn look_back(
        &mut self,
        organization: &Name,
        pattern: &Pattern,
        after: Timestamp,
        received: &BTreeSet<Timestamp>,
    ) -> Option<(Timestamp, Value)> {
        let RetainedEvents { times, indexes } =
            self.retained_by_topic.get_mut(&(organization.clone(), pattern.event.clone()))?;
        let index = indexes.entry(pattern.paths.clone()).or_default();
        for &at in times.range(Timestamp(index.indexed_until.0 + 1)..) {
            index.indexed_until = at;
            if let Some(values) = Pattern::values_in(&self.retained[&at].body, &pattern.paths) {
                index.by_values.insert((values, at));
                index.by_time.insert(at, values);
            }
        }
        let later = (pattern.values, Timestamp(after.0 + 1))..=(pattern.values, Timestamp(i64::MAX));
        let (_, at) = index.by_values.range(later).find(|(_, at)| !received.contains(at))?;
        Some((*at, self.retained[at].body.value.clone()))
    }

    pub fn forget(&mut self, now: Timestamp) {
        while let Some(oldest) = self.retained.first_entry().filter(|oldest| *oldest.key() + LOOK_BACK < now) {
            let Broadcast { at, organization, event, body } = oldest.remove();
            self.retained_bytes -= weight(&body);
            let topic = (organization, event);
            let retained = self.retained_by_topic.get_mut(&topic).expect("a kept event is under its topic");
            retained.times.remove(&at);
            retained.indexes.retain(|_, index| {
                if let Some(values) = index.by_time.remove(&at) {
                    index.by_values.remove(&(values, at));
                }
                index.indexed_until > at
            });
            if retained.times.is_empty() {
                self.retained_by_topic.remove(&topic);
            }
        }
    }
}
