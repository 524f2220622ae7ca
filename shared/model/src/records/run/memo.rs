//! A memo is the JSON that a caller or the code attaches to a run.

use std::collections::BTreeMap;

use bytes::Bytes;

/// A memo maps the name of each field to the field's JSON text.
pub type Memo = BTreeMap<String, Bytes>;
pub const MEMO_BYTES_MAX: usize = 40 * 1024;

/// Applies a change to a memo. A null value removes its field.
pub fn merge_memo(memo: &mut Memo, change: &Memo) {
    memo.extend(change.clone());
    memo.retain(|_, json| json != "null");
}

pub fn check_memo(memo: &Memo) -> Result<(), String> {
    match memo.iter().map(|(name, json)| name.len() + json.len() + 4).sum::<usize>() {
        bytes @ MEMO_BYTES_MAX.. => Err(format!("limit memoBytes={MEMO_BYTES_MAX} was reached by {bytes} bytes")),
        _ => Ok(()),
    }
}
