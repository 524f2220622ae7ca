//! The runs that wait for one pool's executors. Organizations take turns, and so do the workflows of each.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use stepwell_model::{Name, Run, RunId, Timestamp};
use tokio::time::Instant;

/// Of one workflow, the greatest goes first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ready {
    order: (bool, i32, Reverse<Timestamp>),
    pub run: RunId,
    pub claim: u32,
    pub since: Instant,
    pub organization: Name,
    workflow: Name,
}

impl Ready {
    pub fn of(run: &Run) -> Self {
        let order = (run.claims > 0, run.terms().options.priority.unwrap_or(0), Reverse(run.due_since()));
        let (organization, workflow) = (run.organization.clone(), run.workflow.clone());
        Self { order, run: run.id, claim: run.claims + 1, since: Instant::now(), organization, workflow }
    }
}

/// Only those that have something waiting, with the next to be served first.
type Turns<T> = VecDeque<(Name, T)>;

#[derive(Default)]
pub struct Backlog {
    organizations: Turns<Turns<BinaryHeap<Ready>>>,
    pub length: usize,
}

fn entry<'a, T: Default>(turns: &'a mut Turns<T>, name: &Name) -> &'a mut T {
    let found = turns.iter().position(|(other, _)| other == name);
    if found.is_none() {
        turns.push_back((name.clone(), T::default()));
    }
    let last = turns.len() - 1;
    &mut turns[found.unwrap_or(last)].1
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
        workflows.extend((!runs.is_empty()).then_some((workflow, runs)));
        self.organizations.extend((!workflows.is_empty()).then_some((organization, workflows)));
        Some(ready)
    }

    /// Of the runs that are next in their workflows.
    pub fn oldest(&self) -> Option<Instant> {
        let workflows = self.organizations.iter().flat_map(|(_, workflows)| workflows);
        workflows.filter_map(|(_, runs)| runs.peek()).map(|ready| ready.since).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_backlog_goes_before_another() {
        let mut backlog = Backlog::default();
        let waiting =
            [("a", "x", 0), ("a", "x", 0), ("a", "x", 7), ("a", "y", 0), ("a", "z", 0), ("b", "x", 0), ("b", "x", 0)];
        for (number, (organization, workflow, priority)) in (0..).zip(waiting) {
            let (order, since) = ((false, priority, Reverse(Timestamp(number.into()))), Instant::now());
            let (organization, workflow) = (organization.into(), workflow.into());
            backlog.push(Ready { order, run: RunId::generate(), claim: number, since, organization, workflow });
        }
        assert_eq!(
            std::iter::from_fn(|| backlog.pop()).map(|ready| ready.claim).collect::<Vec<_>>(),
            [2, 5, 3, 6, 4, 0, 1]
        );
    }
}
