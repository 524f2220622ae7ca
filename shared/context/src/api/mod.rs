//! The three interfaces of a context. Each party holds a handle that exposes only that party's interface.

pub(crate) mod driver;
pub(crate) mod transport;
pub(crate) mod workflow;
