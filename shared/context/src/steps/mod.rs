//! Steps, from their call through their attempts, commands and timers to their result.

pub(crate) mod attempts;
pub(crate) mod calls;
pub(crate) mod commands;
pub(crate) mod open;
pub(crate) mod progress;
pub(crate) mod rate_limit;
pub(crate) mod retry;
pub(crate) mod tasks;
pub(crate) mod timers;
pub(crate) mod waits;
pub(crate) mod withdraw;
