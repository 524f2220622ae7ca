//! The three interfaces of a context. Each party holds a handle that gives it only its own.

pub(crate) mod driver;
pub(crate) mod transport;
pub(crate) mod workflow;
