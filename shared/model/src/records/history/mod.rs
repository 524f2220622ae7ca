//! A run's history: the events that happened to the run, in order.

pub(crate) mod event;
pub(crate) mod event_id;
pub(crate) mod inbox;
pub(crate) mod pending;
pub(crate) mod step_command;
pub(crate) mod weight;
