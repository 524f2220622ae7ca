//! Answers about runs that the scheduler holds.

use stepwell_model::command::{GetHistory, GetRun, HistoryPage};
use stepwell_model::query::{ListRuns, Page};
use stepwell_model::{Fact, Run, page};

use crate::State;
use crate::state::HotRun;

pub(crate) fn run(state: &State, get: &GetRun) -> Option<Box<Run>> {
    state
        .run(get.run)
        .filter(|run| run.organization == get.organization)
        .map(|run| Box::new(state.explained(run.clone())))
}

/// So that one list holds no commit up, and its answer fits in a message.
const SCANNED_MAX: usize = 20_000;
const LISTED_MAX: usize = 200;

pub(crate) fn open_runs(state: &State, ListRuns { listing, filter }: &ListRuns) -> Page<Run> {
    let open = state.open.get(&listing.organization).into_iter();
    let newest_first = open.flat_map(|open| open.range(..listing.upper_bound(filter.until)).rev());
    let (limit, mut items) = (listing.limit.min(LISTED_MAX), Vec::new());
    for (scanned, cursor) in newest_first.take_while(|cursor| filter.since <= Some(cursor.at)).enumerate() {
        let run = &state.runs[&cursor.id].run;
        items.extend(filter.matches(run).then(|| state.explained(run.clone())));
        if items.len() > limit {
            break;
        } else if scanned == SCANNED_MAX {
            return Page { items, next: Some(*cursor) };
        }
    }
    Page::of(items, limit, Run::cursor)
}

pub(crate) fn history(state: &State, get: &GetHistory) -> Option<HistoryPage> {
    Some(history_page(state.runs.get(&get.run)?, &[], get.from))
}

/// `new` are facts that are decided and not yet applied.
pub(crate) fn history_page(hot: &HotRun, new: &[Fact], from: u32) -> HistoryPage {
    let recorded = hot.run.length - hot.tail.len() as u32;
    let index = from.clamp(recorded, hot.run.length);
    let facts = page(&mut hot.tail.range((index - recorded) as usize..).chain(new).cloned());
    HistoryPage { length: hot.run.length + new.len() as u32, index, facts }
}
