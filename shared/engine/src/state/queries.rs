//! Answers queries about the runs in the scheduler's memory.

use std::ops::Bound;

use stepwell_model::messages::{GetApprovals, HistoryPage, ListRuns, Overview};
use stepwell_model::{Awaited, DEFAULT_POOL, HistoryEventId, Name, Page, Run, RunId, Timestamp, page};

use crate::State;

/// This limit keeps a single list request from delaying a commit.
const SCANNED_MAX: usize = 20_000;
const LISTED_MAX: usize = 200;

pub(crate) fn open_runs(state: &State, ListRuns { listing, filter }: &ListRuns, now: Timestamp) -> Page<Run> {
    let open = state.indexes.organizations.get(&listing.organization).into_iter();
    let newest_first = open.flat_map(|open| open.all.range(..listing.upper_bound(filter.until)).rev());
    let limit = listing.limit.min(LISTED_MAX);
    let mut items = Vec::new();
    for (scanned, cursor) in newest_first.take_while(|cursor| filter.since <= Some(cursor.at)).enumerate() {
        let run = state.run(cursor.id).expect("the index has only open runs");
        if filter.matches(run) {
            items.push(*state.run_for_ingress(run, now));
        }
        if items.len() > limit {
            break;
        } else if scanned == SCANNED_MAX {
            return Page { items, next: Some(*cursor) }.fitting(Run::cursor);
        }
    }
    Page::of(items, limit, Run::cursor).fitting(Run::cursor)
}

pub(crate) fn history(state: &State, run: RunId, from: u32) -> Option<HistoryPage> {
    let hot = state.runs.get(run)?;
    let length = hot.run.length;
    let recorded = hot.run.length - hot.tail.len() as u32;
    let index = from.clamp(recorded, length);
    Some(HistoryPage { length, index, events: page(&mut hot.tail.range((index - recorded) as usize..).cloned()) })
}

pub(crate) fn approvals(state: &State, get: &GetApprovals) -> Vec<(Timestamp, HistoryEventId)> {
    let Some(open) = state.indexes.organizations.get(&get.organization) else { return Vec::new() };
    let of_run = get.run.map(|run| {
        let pending = state.run(run).into_iter().flat_map(|run| &run.state().pending);
        let approvals = pending.filter_map(|pending| match pending.what {
            Awaited::Approval { since, index } => Some((since, HistoryEventId { run, index })),
            _ => None,
        });
        approvals.filter(|approval| open.approvals.contains(approval)).collect()
    });
    let is_listed = |(_, id): &&(Timestamp, HistoryEventId)| {
        get.include_test || get.run.is_some() || state.run(id.run).is_some_and(|run| !run.is_test())
    };
    let older = (Bound::Unbounded, get.before.map_or(Bound::Unbounded, Bound::Excluded));
    of_run.as_ref().unwrap_or(&open.approvals).range(older).rev().filter(is_listed).take(get.limit).copied().collect()
}

/// Returns the engine's part of an overview. The scheduler adds the fields that only it knows.
pub(crate) fn overview(state: &State, organization: Name) -> Overview {
    let pool = state.organizations.get(&organization).pool.clone().unwrap_or(DEFAULT_POOL);
    let queued = state.indexes.organizations.get(&organization).map_or(0, |open| open.queued);
    Overview { organization, pool, queued, ..Overview::default() }
}

impl State {
    /// Returns, for each organization, the number of runs whose code has not started and that are not delayed.
    pub fn queued(&self) -> impl Iterator<Item = (&Name, usize)> {
        self.indexes.organizations.iter().map(|(organization, open)| (organization, open.queued))
    }
}
