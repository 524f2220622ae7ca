//! Tracks which runs hold a concurrency slot and which are queued for one. All of this is derived from the runs'
//! records, so no slot can leak.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use stepwell_ambient::HashMap;
use stepwell_model::{AdmissionGate, Name, Phase, Run, RunId, Timestamp, WaitingOn};

/// Identifies an admission queue. The queue for an organization's own limit has no workflow and no key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct AdmissionQueueId {
    pub organization: Name,
    pub workflow: Name,
    pub gate: AdmissionGate,
    pub key: Name,
}

/// The sort key within a queue. Runs whose code has started come first, then higher priorities, then older runs.
type SortKey = (bool, Reverse<i32>, Timestamp, RunId);

const FIRST_SORT_KEY: SortKey = (false, Reverse(i32::MAX), Timestamp(i64::MIN), RunId::from_bytes([0; 16]));

/// Everything that the admission queues need to know about a run's phase.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct AdmissionState {
    pub has_workflow_slot: bool,
    pub has_organization_slot: bool,
    /// The gate at which the run is queued. A paused run leaves its queue, and later returns to the same position.
    pub gate: Option<AdmissionGate>,
    /// Whether the run is suspended while one of its steps awaits another run.
    pub is_calling: bool,
}

#[derive(Default)]
pub(crate) struct AdmissionQueues {
    /// The entries of all queues, one queue after another, in a tree that knows each entry's rank.
    waiting: indexset::BTreeSet<(AdmissionQueueId, SortKey)>,
    by_age: BTreeSet<(Timestamp, RunId)>,
    workflow_slots: HashMap<(Name, Name, Name), u32>,
    organization_slots: HashMap<Name, u32>,
    /// The queues whose first run may be admissible now.
    pub dirty: BTreeSet<AdmissionQueueId>,
    /// The queues that wait for a throttle, each with the time at which it opens.
    pub throttled: BTreeSet<(Timestamp, AdmissionQueueId)>,
    /// The slot holders that await other runs, by queue. Only these holders can be part of a deadlock.
    calling_holders: BTreeMap<AdmissionQueueId, BTreeSet<RunId>>,
    /// The runs that may have closed a cycle of waits in this decision.
    pub maybe_stuck: BTreeSet<RunId>,
}

impl AdmissionState {
    pub fn of(run: &Run) -> Self {
        let paused = run.state().paused;
        let is_past_first_gate =
            !matches!(run.phase, Phase::Delayed(_) | Phase::Queued(AdmissionGate::Workflow) | Phase::Ended { .. });
        Self {
            has_workflow_slot: is_past_first_gate && !run.parameters().queue_keys.exempt,
            has_organization_slot: !run.is_test()
                && (matches!(run.phase, Phase::Claimed { .. }) || (run.phase == Phase::Ready && !paused)),
            gate: match &run.phase {
                Phase::Queued(gate) if !paused => Some(*gate),
                _ => None,
            },
            is_calling: matches!(&run.phase, Phase::Waiting(wait) if wait.on == WaitingOn::Run),
        }
    }
}

impl AdmissionQueueId {
    pub fn new(organization: &Name, workflow: &Name, gate: AdmissionGate, key: &Name) -> Self {
        let (workflow, key) = match gate {
            AdmissionGate::Workflow | AdmissionGate::Throttle => (workflow.clone(), key.clone()),
            AdmissionGate::Paused => (workflow.clone(), Name::default()),
            AdmissionGate::Organization => (Name::default(), Name::default()),
        };
        Self { organization: organization.clone(), workflow, gate, key }
    }

    pub fn of(run: &Run, gate: AdmissionGate) -> Self {
        let keys = &run.parameters().queue_keys;
        let key = if gate == AdmissionGate::Throttle { &keys.throttle } else { &keys.concurrency };
        Self::new(&run.organization, &run.workflow, gate, key)
    }
}

fn entry(run: &Run, gate: AdmissionGate) -> (AdmissionQueueId, SortKey) {
    (
        AdmissionQueueId::of(run, gate),
        (run.claims == 0, Reverse(run.parameters().options.priority.unwrap_or(0)), run.due_since(), run.id),
    )
}

/// Returns the smallest name that sorts after `name`.
fn after(name: &Name) -> Name {
    format!("{name}\0").into()
}

fn count<K: std::hash::Hash + Eq>(counts: &mut HashMap<K, u32>, key: K, taken: bool) {
    match counts.entry(key) {
        std::collections::hash_map::Entry::Occupied(last) if !taken && *last.get() == 1 => drop(last.remove()),
        entry => {
            let count = entry.or_default();
            *count = if taken { *count + 1 } else { *count - 1 };
        }
    }
}

impl AdmissionQueues {
    /// Updates the queues and slots for a run. Call this after every history event that may change the run's admission
    /// state, while the run's sort key is still the same.
    pub fn update(&mut self, run: &Run, before: AdmissionState, current: AdmissionState) {
        if before.gate != current.gate {
            if let Some(gate) = before.gate {
                self.waiting.remove(&entry(run, gate));
                self.by_age.remove(&(run.due_since(), run.id));
            }
            if let Some(gate) = current.gate {
                self.waiting.insert(entry(run, gate));
                self.by_age.insert((run.due_since(), run.id));
                self.mark_dirty(run, gate);
            }
        }
        if before.has_workflow_slot != current.has_workflow_slot {
            let key = (run.organization.clone(), run.workflow.clone(), run.parameters().queue_keys.concurrency.clone());
            count(&mut self.workflow_slots, key, current.has_workflow_slot);
            self.mark_dirty(run, AdmissionGate::Workflow);
        }
        if before.has_organization_slot != current.has_organization_slot {
            count(&mut self.organization_slots, run.organization.clone(), current.has_organization_slot);
            self.mark_dirty(run, AdmissionGate::Organization);
        }
        let is_calling_holder = |admission: AdmissionState| admission.is_calling && admission.has_workflow_slot;
        if is_calling_holder(before) != is_calling_holder(current) {
            let queue = AdmissionQueueId::of(run, AdmissionGate::Workflow);
            let holders = self.calling_holders.entry(queue.clone()).or_default();
            crate::state::indexes::set(holders, run.id, is_calling_holder(current));
            if holders.is_empty() {
                self.calling_holders.remove(&queue);
            }
        }
        let is_awaited_in_queue = current.gate == Some(AdmissionGate::Workflow) && !run.state().awaiters.is_empty();
        if (current.is_calling || is_awaited_in_queue) && !self.waiting.is_empty() {
            self.maybe_stuck.insert(run.id);
        }
    }

    pub fn calling_holders(&self, queue: &AdmissionQueueId) -> Option<&BTreeSet<RunId>> {
        self.calling_holders.get(queue)
    }

    fn mark_dirty(&mut self, run: &Run, gate: AdmissionGate) {
        if !self.waiting.is_empty() {
            self.dirty.insert(AdmissionQueueId::of(run, gate));
        }
    }

    /// Marks the queues of one organization as dirty, or the queues of all organizations for `None`.
    pub fn mark_all_dirty(&mut self, organization: Option<&Name>) {
        let mut rank = organization.map_or(0, |name| self.start_of(name, &Name::default()));
        while let Some((queue, _)) = self
            .waiting
            .get_index(rank)
            .filter(|(queue, _)| organization.is_none_or(|name| queue.organization == *name))
        {
            rank += self.length(queue);
            self.dirty.insert(queue.clone());
            // The queue's limit may have been lowered, which can cause a deadlock.
            self.maybe_stuck.extend(self.calling_holders.get(queue).into_iter().flatten());
        }
    }

    pub fn slots_taken(&self, queue: &AdmissionQueueId) -> u32 {
        let count = match queue.gate {
            AdmissionGate::Organization => self.organization_slots.get(&queue.organization),
            _ => self.workflow_slots.get(&(queue.organization.clone(), queue.workflow.clone(), queue.key.clone())),
        };
        count.copied().unwrap_or(0)
    }

    fn rank(&self, queue: AdmissionQueueId) -> usize {
        self.waiting.rank(&(queue, FIRST_SORT_KEY))
    }

    fn start_of(&self, organization: &Name, workflow: &Name) -> usize {
        self.rank(AdmissionQueueId::new(organization, workflow, AdmissionGate::Workflow, &Name::default()))
    }

    pub fn first(&self, queue: &AdmissionQueueId) -> Option<RunId> {
        self.waiting.get_index(self.rank(queue.clone())).filter(|(found, _)| found == queue).map(|(_, (.., run))| *run)
    }

    pub fn length(&self, queue: &AdmissionQueueId) -> usize {
        self.rank(AdmissionQueueId { key: after(&queue.key), ..queue.clone() }) - self.rank(queue.clone())
    }

    pub fn position(&self, run: &Run, gate: AdmissionGate) -> u32 {
        let entry = entry(run, gate);
        (self.waiting.rank(&entry) - self.rank(entry.0) + 1) as u32
    }

    pub fn waiting_in_workflow(&self, organization: &Name, workflow: &Name) -> usize {
        self.start_of(organization, &after(workflow)) - self.start_of(organization, workflow)
    }

    pub fn waiting_in_organization(&self, organization: &Name) -> usize {
        if self.waiting.is_empty() {
            return 0;
        }
        self.start_of(&after(organization), &Name::default()) - self.start_of(organization, &Name::default())
    }

    pub fn oldest(&self) -> Option<Timestamp> {
        self.by_age.first().map(|(since, _)| *since)
    }
}
