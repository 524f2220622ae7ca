//! The life of a run, from its start to its end.
//!
//! - `start` creates a run, `claim` grants it to an executor, and `report` accepts its history events.
//! - `step_commands` does what its steps ask for, and `children` and `child_effects` handle child runs.
//! - `inbox` delivers messages to it, and `timers` wakes it or times it out.
//! - `ending` ends it, `chain` chooses its successor, and `unread_signals` passes on what it left unread.
//! - `history_limits` and `inbox_limits` bound its size.

pub(crate) mod chain;
pub(crate) mod child_effects;
pub(crate) mod children;
mod claim;
pub(crate) mod ending;
mod history_limits;
mod inbox;
mod inbox_limits;
mod report;
pub(crate) mod start;
pub(crate) mod step_commands;
pub(crate) mod timers;
pub(crate) mod unread_signals;
