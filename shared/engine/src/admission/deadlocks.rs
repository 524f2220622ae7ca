//! Detects calls that wait for each other in a cycle through concurrency limits. One of the calls fails, so that the
//! others can continue.
//!
//! A run is *stuck* if it waits only for stuck runs, or for a slot in a stuck queue. A queue is stuck if stuck runs
//! hold so many of its slots that no slot will become free. Anything else, such as a run with a timer, can make
//! progress by itself and is never mistaken for a deadlock. Every run that may have become stuck is checked at the end
//! of the decision, so no cycle lasts from one decision to the next.

use std::collections::VecDeque;

use stepwell_ambient::{HashMap, HashSet};
use stepwell_model::{AdmissionGate, Answer, Awaited, Awaiter, Code, Phase, Refusal, Run, RunId};

use crate::admission::queues::{AdmissionQueueId, AdmissionState};
use crate::runs::ending::{Stop, cancelled};
use crate::runs::step_commands::refused;
use crate::{Decider, State};

/// The most runs of a cycle that the error message names.
const DESCRIBED_MAX: usize = 24;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Node {
    Run(RunId),
    Queue(AdmissionQueueId),
}

/// The nodes that a node waits for. It can make progress once `needed` of them can.
struct Waits {
    on: Vec<Node>,
    needed: usize,
}

impl State {
    /// Returns what a node waits for, or `None` if it can make progress by itself.
    fn waits_of(&self, node: &Node) -> Option<Waits> {
        match node {
            Node::Queue(queue) => {
                let holders = self.indexes.admission.calling_holders(queue)?;
                let limit = self.limit(queue)? as usize;
                // There can be more holders than slots after a deploy has lowered the limit.
                let needed = holders.len().checked_sub(limit)? + 1;
                Some(Waits { on: holders.iter().map(|id| Node::Run(*id)).collect(), needed })
            }
            Node::Run(id) => {
                let run = self.open_run(*id)?;
                if AdmissionState::of(run).gate == Some(AdmissionGate::Workflow) {
                    return Some(Waits {
                        on: vec![Node::Queue(AdmissionQueueId::of(run, AdmissionGate::Workflow))],
                        needed: 1,
                    });
                }
                let Phase::Waiting(wait) = &run.phase else { return None };
                if wait.until.is_some() || (wait.signals && !wait.only_updates) || run.state().pending.is_empty() {
                    return None;
                }
                let children = run.state().pending.iter().map(|pending| match pending.what {
                    Awaited::Child { run, .. } => Some(Node::Run(run)),
                    _ => None,
                });
                // The code may be in a race, so the end of any one child can be enough.
                Some(Waits { on: children.collect::<Option<_>>()?, needed: 1 })
            }
        }
    }

    /// Returns the stuck nodes that `root` reaches, or `None` if `root` can make progress. `free` holds the nodes that
    /// are known to be able to make progress, and this function adds to it. Most runs are not stuck, so the search
    /// stops as soon as `root` is known to be free.
    fn stuck_from(&self, root: &Node, free: &mut HashSet<Node>) -> Option<HashMap<Node, Waits>> {
        let mut stuck = HashMap::<Node, Waits>::default();
        let mut waiters = HashMap::<Node, Vec<Node>>::default();
        // Each entry pairs a node with the node that waits for it.
        let mut unvisited = vec![(root.clone(), None)];
        while let Some((node, waiter)) = unvisited.pop() {
            waiters.entry(node.clone()).or_default().extend(waiter);
            if stuck.contains_key(&node) {
                continue;
            }
            if !free.contains(&node)
                && let Some(waits) = self.waits_of(&node)
            {
                unvisited.extend(waits.on.iter().map(|other| (other.clone(), Some(node.clone()))));
                stuck.insert(node, waits);
                continue;
            }
            let mut freed = vec![node];
            while let Some(node) = freed.pop() {
                for waiter in waiters.remove(&node).unwrap_or_default() {
                    let Some(waits) = stuck.get_mut(&waiter) else { continue };
                    waits.needed -= 1;
                    if waits.needed == 0 {
                        stuck.remove(&waiter);
                        freed.push(waiter);
                    }
                }
                free.insert(node);
            }
            if free.contains(root) {
                return None;
            }
        }
        Some(stuck)
    }
}

/// Returns the runs on the shortest path from `root` back to itself, starting with `root`.
fn cycle_through(root: &Node, stuck: &HashMap<Node, Waits>) -> Option<Vec<RunId>> {
    let mut came_from = HashMap::<&Node, &Node>::default();
    let mut unvisited = VecDeque::from([root]);
    while !came_from.contains_key(root) {
        let node = unvisited.pop_front()?;
        for next in stuck[node].on.iter().filter(|next| stuck.contains_key(next)) {
            if !came_from.contains_key(next) {
                came_from.insert(next, node);
                unvisited.push_back(next);
            }
        }
    }
    let backwards = std::iter::successors(Some(came_from[root]), |node| (*node != root).then(|| came_from[node]));
    let mut runs: Vec<RunId> =
        backwards.filter_map(|node| if let Node::Run(id) = node { Some(*id) } else { None }).collect();
    runs.reverse();
    Some(runs)
}

fn is_queued(run: &Run) -> bool {
    run.phase == Phase::Queued(AdmissionGate::Workflow)
}

impl Decider<'_> {
    /// Fails one call that is part of a deadlock. Returns whether there was such a call.
    pub(crate) fn break_deadlock(&mut self) -> bool {
        let mut free = HashSet::default();
        while let Some(id) = self.state.indexes.admission.maybe_stuck.pop_last() {
            let root = Node::Run(id);
            let cycle = self.state.stuck_from(&root, &mut free).and_then(|stuck| cycle_through(&root, &stuck));
            if cycle.is_some_and(|cycle| self.fail_call_in(cycle)) {
                // The run may be part of another cycle too.
                self.state.indexes.admission.maybe_stuck.insert(id);
                return true;
            }
        }
        false
    }

    /// Fails the first call in the cycle whose child is queued, and returns whether there was one. The cycle starts
    /// with the run that closed it, so that run is either the caller or the child of that call.
    fn fail_call_in(&mut self, mut cycle: Vec<RunId>) -> bool {
        let Some(first) = cycle.iter().position(|id| is_queued(self.run(*id))) else { return false };
        let length = cycle.len();
        cycle.rotate_left((first + length - 1) % length);
        let caller = cycle[0];
        let child = cycle[1];
        let call = self.run(caller).state().pending.iter().find_map(|pending| match pending.what {
            Awaited::Child { run, own, .. } if run == child => Some((pending.step.clone(), own)),
            _ => None,
        });
        let Some((step, is_own_child)) = call else { return false };
        let refusal = Refusal::new(Code::Deadlock, self.describe(&cycle)).about(child);
        let failure = cancelled(refusal.message.clone());
        if is_own_child {
            self.report_abandoned_child(&Awaiter { run: caller, step: step.clone() }, child);
        }
        self.answer(caller, step, Answer::Outcome(Err(refused(refusal))));
        if is_own_child {
            self.stop(vec![(child, Stop::Cancel(failure))]);
        }
        true
    }

    fn describe(&self, cycle: &[RunId]) -> String {
        let name = |run: &Run| format!("run {} of {:?}", run.id, run.workflow);
        let mut parts = Vec::new();
        for (id, next) in cycle.iter().zip(cycle.iter().cycle().skip(1)).take(DESCRIBED_MAX) {
            let run = self.run(*id);
            let next = self.run(*next);
            parts.push(if is_queued(run) {
                let limit = self.state.limit(&AdmissionQueueId::of(run, AdmissionGate::Workflow)).unwrap_or_default();
                format!("waits for a place under concurrency={limit} that is held by {}", name(next))
            } else {
                format!("calls {}", name(next))
            });
        }
        format!(
            "this call closes a circle of runs that would wait for each other for ever (a deadlock): {} {}{}; raise a \
             limit, or use step.start",
            name(self.run(cycle[0])),
            parts.join(", which "),
            if cycle.len() > DESCRIBED_MAX { ", and so on" } else { "" },
        )
    }

    /// Returns whether a call into this queue could be part of a cycle. Such a call must enter the queue even if it is
    /// full, because the deadlock could not be detected while the call waited outside.
    pub(crate) fn may_close_cycle(&self, caller: RunId, queue: &AdmissionQueueId) -> bool {
        let has_limited_slot = |run: &Run| {
            AdmissionState::of(run).has_workflow_slot
                && self.state.limit(&AdmissionQueueId::of(run, AdmissionGate::Workflow)).is_some()
        };
        self.state.waits_of(&Node::Queue(queue.clone())).is_some() && self.is_or_is_awaited_by(caller, has_limited_slot)
    }
}
