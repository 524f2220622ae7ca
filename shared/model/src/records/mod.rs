//! What is stored: in the journal, in snapshots and in the store. Every later release must be able to read it.

pub(crate) mod batch;
pub mod bundle;
pub(crate) mod catalog;
pub(crate) mod check;
pub(crate) mod credentials;
pub(crate) mod effects;
pub(crate) mod history;
pub(crate) mod journal;
pub(crate) mod key_value;
pub(crate) mod lookup;
pub(crate) mod retention;
pub(crate) mod run;
pub(crate) mod schedule;
pub(crate) mod signals;
pub(crate) mod snapshot;
pub(crate) mod task;
pub(crate) mod ticks;

#[cfg(test)]
pub(crate) mod format_tests;
