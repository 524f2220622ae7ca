//! Answers about runs that the scheduler holds.

use stepwell_model::command::{GetHistory, GetRun, HistoryPage};
use stepwell_model::{Fact, Run, page};

use crate::State;
use crate::state::HotRun;

pub(crate) fn run(state: &State, get: &GetRun) -> Option<Box<Run>> {
    state.run(get.run).filter(|run| run.organization == get.organization).cloned().map(Box::new)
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
