//! The routes that start, read and control runs.

pub(super) mod approvals;
pub(super) mod batches;
pub(super) mod control;
pub(super) mod dead_letters;
pub(super) mod handlers;
pub(super) mod history;
pub(super) mod overview;
pub(super) mod read;
pub(super) mod start;
pub(super) mod stream;
