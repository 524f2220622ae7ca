//! Tasks, which are the steps that external workers execute.
//!
//! `leases` hands tasks to workers and accepts their reports. `queues` indexes the waiting and the leased tasks.

pub(crate) mod leases;
pub(crate) mod queues;
