//! A run's record, which is folded from its history.

pub(crate) mod admission;
pub(crate) mod inheritance;
pub(crate) mod memo;
pub(crate) mod parameters;
pub(crate) mod record;
pub(crate) mod state;
pub(crate) mod status;
