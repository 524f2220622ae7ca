//! Changes that the code makes to its run's memo, each recorded once.

use stepwell_model::{HistoryEventKind, Memo, Timestamp, check_memo, merge_memo};

use crate::guest::owner::in_workflow;
use crate::{Owner, RunContext};

#[derive(Default)]
pub(crate) struct Memos {
    /// The memo at the point that the code has reached, so that a change that is too large is refused again on replay.
    memo: Memo,
    pending_repeats: usize,
}

impl Memos {
    pub fn replay(&mut self, change: &Memo, by_code: bool) {
        if by_code { self.pending_repeats += 1 } else { merge_memo(&mut self.memo, change) }
    }
}

impl RunContext {
    pub(crate) fn upsert_memo(&mut self, owner: Owner, change: Memo, now: Timestamp) -> Result<(), String> {
        in_workflow(owner, || "run.upsertMemo".to_owned())?;
        let mut merged = self.memo.memo.clone();
        merge_memo(&mut merged, &change);
        check_memo(&change).and(check_memo(&merged))?;
        let previous = std::mem::replace(&mut self.memo.memo, merged);
        if previous == self.memo.memo {
            return Ok(());
        }
        if self.memo.pending_repeats > 0 {
            self.memo.pending_repeats -= 1;
        } else {
            self.record(HistoryEventKind::Memo(change), now);
        }
        Ok(())
    }
}
