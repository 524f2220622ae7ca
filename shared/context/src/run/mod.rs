//! What belongs to the run as a whole and not to one of its steps.

pub(crate) mod handlers;
pub(crate) mod info;
pub(crate) mod keys;
pub(crate) mod logs;
pub(crate) mod memo;
pub(crate) mod usage;
