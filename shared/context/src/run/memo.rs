//! Changes that the code makes to its run's memo, each recorded once.

use stepwell_model::{FactKind, Memo, Timestamp, check_memo, merge_memo};

use crate::guest::owner::in_workflow;
use crate::{Owner, RunContext};

#[derive(Default)]
pub(crate) struct Memos {
    /// As far as the code has come, so that a change that is too large is refused again on replay.
    memo: Memo,
    repeats_to_come: usize,
}

impl Memos {
    pub fn replay(&mut self, change: &Memo, by_code: bool) {
        if by_code { self.repeats_to_come += 1 } else { merge_memo(&mut self.memo, change) }
    }
}

impl RunContext {
    pub(crate) fn upsert_memo(&mut self, owner: Owner, change: Memo, now: Timestamp) -> Result<(), String> {
        in_workflow(owner, || "run.upsertMemo".to_owned())?;
        let mut merged = self.memo.memo.clone();
        merge_memo(&mut merged, &change);
        check_memo(&change).and(check_memo(&merged))?;
        if std::mem::replace(&mut self.memo.memo, merged) == self.memo.memo {
            return Ok(());
        }
        match self.memo.repeats_to_come.checked_sub(1) {
            Some(left) => self.memo.repeats_to_come = left,
            None => self.record(FactKind::Memo(change), now),
        }
        Ok(())
    }
}
