//! Ids, times, names and users' values, of which records, messages and options are made.

pub(crate) mod causes;
pub mod content;
pub(crate) mod cron;
pub(crate) mod document;
pub(crate) mod failure;
pub(crate) mod fingerprint;
pub(crate) mod id;
pub(crate) mod json_tokens;
pub(crate) mod names;
pub(crate) mod page;
pub(crate) mod secret_forms;
pub(crate) mod test_runs;
pub mod time;
pub(crate) mod topic;
pub(crate) mod trace;
pub(crate) mod value;

#[cfg(test)]
mod cron_tests;
