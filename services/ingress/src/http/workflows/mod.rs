//! The routes that deploy and set up workflows, and their schedules and webhooks.

pub(super) mod deployments;
pub(super) mod manage;
pub(super) mod schedules;
pub(super) mod testing;
pub(super) mod webhooks;
