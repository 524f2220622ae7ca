//! The runs that wait for one pool's executors. Organizations are served round robin, and so are the workflows of each
//! organization.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use stepwell_model::{Name, Run, RunId, Timestamp};
use tokio::time::Instant;

/// A run that is ready for an executor. Within a workflow, the greatest value is dispatched first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ready {
    /// Runs that have been claimed before come first, then runs with a higher priority, then runs that were due
    /// earlier.
    rank: (bool, i32, Reverse<Timestamp>),
    pub run: RunId,
    pub claim: u32,
    pub since: Instant,
    pub organization: Name,
    workflow: Name,
}

impl Ready {
    pub fn of(run: &Run) -> Self {
        let rank = (run.claims > 0, run.parameters().options.priority.unwrap_or(0), Reverse(run.due_since()));
        let organization = run.organization.clone();
        let workflow = run.workflow.clone();
        Self { rank, run: run.id, claim: run.claims + 1, since: Instant::now(), organization, workflow }
    }
}

/// The organizations or workflows that have waiting runs, with the next to be served at the front.
type RoundRobin<T> = VecDeque<(Name, T)>;

#[derive(Default)]
pub struct Backlog {
    organizations: RoundRobin<RoundRobin<BinaryHeap<Ready>>>,
    pub length: usize,
}

fn entry<'a, T: Default>(queue: &'a mut RoundRobin<T>, name: &Name) -> &'a mut T {
    let found = queue.iter().position(|(other, _)| other == name);
    if found.is_none() {
        queue.push_back((name.clone(), T::default()));
    }
    let last = queue.len() - 1;
    &mut queue[found.unwrap_or(last)].1
}

impl Backlog {
    pub fn push(&mut self, ready: Ready) {
        self.length += 1;
        entry(entry(&mut self.organizations, &ready.organization), &ready.workflow).push(ready);
    }

    pub fn pop(&mut self) -> Option<Ready> {
        let (organization, mut workflows) = self.organizations.pop_front()?;
        let (workflow, mut runs) = workflows.pop_front()?;
        let ready = runs.pop()?;
        self.length -= 1;
        if !runs.is_empty() {
            workflows.push_back((workflow, runs));
        }
        if !workflows.is_empty() {
            self.organizations.push_back((organization, workflows));
        }
        Some(ready)
    }

    /// Returns since when the oldest run has waited, among the runs that are next in their workflows.
    pub fn oldest(&self) -> Option<Instant> {
        let workflows = self.organizations.iter().flat_map(|(_, workflows)| workflows);
        workflows.filter_map(|(_, runs)| runs.peek()).map(|ready| ready.since).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn organizations_and_workflows_are_served_round_robin() {
        let mut backlog = Backlog::default();
        let waiting =
            [("a", "x", 0), ("a", "x", 0), ("a", "x", 7), ("a", "y", 0), ("a", "z", 0), ("b", "x", 0), ("b", "x", 0)];
        for (number, (organization, workflow, priority)) in (0..).zip(waiting) {
            backlog.push(Ready {
                rank: (false, priority, Reverse(Timestamp(number.into()))),
                run: RunId::generate(),
                claim: number,
                since: Instant::now(),
                organization: organization.into(),
                workflow: workflow.into(),
            });
        }
        assert_eq!(
            std::iter::from_fn(|| backlog.pop()).map(|ready| ready.claim).collect::<Vec<_>>(),
            [2, 5, 3, 6, 4, 0, 1]
        );
    }
}
