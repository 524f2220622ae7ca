//! Decides when a ready run may execute, under concurrency limits, throttles and pauses.
//!
//! `gates` has the rules, and `queues` tracks the slots and the queued runs. `rate_limits` spaces out starts and
//! attempts, and `deadlocks` breaks cycles of calls that wait for each other's slots.

mod deadlocks;
mod gates;
pub(crate) mod queues;
pub(crate) mod rate_limits;
