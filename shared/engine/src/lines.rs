//! Tracks which runs hold a concurrency slot and which are queued for one. All of this is derived from the runs'
//! records, so no slot can leak.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use stepwell_ambient::HashMap;
use stepwell_model::{Gate, Name, Phase, Run, RunId, Timestamp, WaitingOn};

/// Identifies an admission queue. The queue for an organization's own limit has no workflow and no key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LineId {
    pub organization: Name,
    pub workflow: Name,
    pub gate: Gate,
    pub key: Name,
}

/// The sort key within a queue. Runs whose code has started come first, then higher priorities, then older runs.
type Ticket = (bool, Reverse<i32>, Timestamp, RunId);

const FIRST_TICKET: Ticket = (false, Reverse(i32::MAX), Timestamp(i64::MIN), RunId::from_bytes([0; 16]));

/// Everything that the admission queues need to know about a run's phase.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Stand {
    pub has_workflow_place: bool,
    pub has_organization_place: bool,
    /// The gate at which the run is queued. A paused run leaves its queue, and later returns to the same position.
    pub gate: Option<Gate>,
    /// Whether the run is suspended while one of its steps awaits another run.
    pub is_calling: bool,
}

#[derive(Default)]
pub(crate) struct Lines {
    /// The entries of all queues, one queue after another, in a tree that knows each entry's rank.
    waiting: indexset::BTreeSet<(LineId, Ticket)>,
    by_age: BTreeSet<(Timestamp, RunId)>,
    workflow_places: HashMap<(Name, Name, Name), u32>,
    organization_places: HashMap<Name, u32>,
    /// The queues whose first run may be admissible now.
    pub stirred: BTreeSet<LineId>,
    /// The queues that wait for a throttle, each with the time at which it opens.
    pub throttled: BTreeSet<(Timestamp, LineId)>,
    /// The slot holders that await other runs, by queue. Only these holders can be part of a deadlock.
    calling_holders: BTreeMap<LineId, BTreeSet<RunId>>,
    /// The runs that may have closed a cycle of waits in this decision.
    pub maybe_stuck: BTreeSet<RunId>,
}

impl Stand {
    pub fn of(run: &Run) -> Self {
        let paused = run.ties().paused;
        let is_past_first_gate =
            !matches!(run.phase, Phase::Delayed(_) | Phase::InLine(Gate::Workflow) | Phase::Ended { .. });
        Self {
            has_workflow_place: is_past_first_gate && !run.terms().keys.exempt,
            has_organization_place: !run.is_test()
                && (matches!(run.phase, Phase::Claimed { .. }) || (run.phase == Phase::Ready && !paused)),
            gate: if let (Phase::InLine(gate), false) = (&run.phase, paused) { Some(*gate) } else { None },
            is_calling: matches!(&run.phase, Phase::Waiting(wait) if wait.on == WaitingOn::Run),
        }
    }
}

impl LineId {
    pub fn new(organization: &Name, workflow: &Name, gate: Gate, key: &Name) -> Self {
        let (workflow, key) = match gate {
            Gate::Workflow | Gate::Throttle => (workflow.clone(), key.clone()),
            Gate::Paused => (workflow.clone(), Name::default()),
            Gate::Organization => Default::default(),
        };
        Self { organization: organization.clone(), workflow, gate, key }
    }

    pub fn of(run: &Run, gate: Gate) -> Self {
        let keys = &run.terms().keys;
        Self::new(
            &run.organization,
            &run.workflow,
            gate,
            if gate == Gate::Throttle { &keys.throttle } else { &keys.concurrency },
        )
    }
}

fn entry(run: &Run, gate: Gate) -> (LineId, Ticket) {
    (
        LineId::of(run, gate),
        (run.claims == 0, Reverse(run.terms().options.priority.unwrap_or(0)), run.due_since(), run.id),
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

impl Lines {
    /// Updates the queues and slots for a run. Call this after every history event that may change the run's admission
    /// state, while the run's sort key is still the same.
    pub fn moved(&mut self, run: &Run, before: Stand, now: Stand) {
        if before.gate != now.gate {
            if let Some(gate) = before.gate {
                self.waiting.remove(&entry(run, gate));
                self.by_age.remove(&(run.due_since(), run.id));
            }
            if let Some(gate) = now.gate {
                self.waiting.insert(entry(run, gate));
                self.by_age.insert((run.due_since(), run.id));
                self.stir(run, gate);
            }
        }
        if before.has_workflow_place != now.has_workflow_place {
            let key = (run.organization.clone(), run.workflow.clone(), run.terms().keys.concurrency.clone());
            count(&mut self.workflow_places, key, now.has_workflow_place);
            self.stir(run, Gate::Workflow);
        }
        if before.has_organization_place != now.has_organization_place {
            count(&mut self.organization_places, run.organization.clone(), now.has_organization_place);
            self.stir(run, Gate::Organization);
        }
        let is_calling_holder = |stand: Stand| stand.is_calling && stand.has_workflow_place;
        if is_calling_holder(before) != is_calling_holder(now) {
            let line = LineId::of(run, Gate::Workflow);
            let holders = self.calling_holders.entry(line.clone()).or_default();
            crate::indexes::set(holders, run.id, is_calling_holder(now));
            if holders.is_empty() {
                self.calling_holders.remove(&line);
            }
        }
        let is_awaited_in_line = now.gate == Some(Gate::Workflow) && !run.ties().awaiters.is_empty();
        if (now.is_calling || is_awaited_in_line) && !self.waiting.is_empty() {
            self.maybe_stuck.insert(run.id);
        }
    }

    pub fn calling_holders(&self, line: &LineId) -> Option<&BTreeSet<RunId>> {
        self.calling_holders.get(line)
    }

    fn stir(&mut self, run: &Run, gate: Gate) {
        if !self.waiting.is_empty() {
            self.stirred.insert(LineId::of(run, gate));
        }
    }

    /// Marks the queues of one organization as dirty, or the queues of all organizations for `None`.
    pub fn stir_all(&mut self, organization: Option<&Name>) {
        let mut rank = organization.map_or(0, |name| self.start_of(name, &Name::default()));
        while let Some((line, _)) =
            self.waiting.get_index(rank).filter(|(line, _)| organization.is_none_or(|name| line.organization == *name))
        {
            rank += self.length(line);
            self.stirred.insert(line.clone());
            // The queue's limit may have been lowered, which can cause a deadlock.
            self.maybe_stuck.extend(self.calling_holders.get(line).into_iter().flatten());
        }
    }

    pub fn places(&self, line: &LineId) -> u32 {
        let count = match line.gate {
            Gate::Organization => self.organization_places.get(&line.organization),
            _ => self.workflow_places.get(&(line.organization.clone(), line.workflow.clone(), line.key.clone())),
        };
        count.copied().unwrap_or(0)
    }

    fn rank(&self, line: LineId) -> usize {
        self.waiting.rank(&(line, FIRST_TICKET))
    }

    fn start_of(&self, organization: &Name, workflow: &Name) -> usize {
        self.rank(LineId::new(organization, workflow, Gate::Workflow, &Name::default()))
    }

    pub fn first(&self, line: &LineId) -> Option<RunId> {
        self.waiting.get_index(self.rank(line.clone())).filter(|(found, _)| found == line).map(|(_, (.., run))| *run)
    }

    pub fn length(&self, line: &LineId) -> usize {
        self.rank(LineId { key: after(&line.key), ..line.clone() }) - self.rank(line.clone())
    }

    pub fn position(&self, run: &Run, gate: Gate) -> u32 {
        let entry = entry(run, gate);
        (self.waiting.rank(&entry) - self.rank(entry.0) + 1) as u32
    }

    pub fn waiting_in_workflow(&self, organization: &Name, workflow: &Name) -> usize {
        self.start_of(organization, &after(workflow)) - self.start_of(organization, workflow)
    }

    pub fn waiting_in_organization(&self, organization: &Name) -> usize {
        match self.waiting.is_empty() {
            true => 0,
            false => {
                self.start_of(&after(organization), &Name::default()) - self.start_of(organization, &Name::default())
            }
        }
    }

    pub fn oldest(&self) -> Option<Timestamp> {
        self.by_age.first().map(|(since, _)| *since)
    }
}
