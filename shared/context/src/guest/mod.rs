//! What runs the workflow's code, and the messages that it exchanges with the context.

pub(crate) mod attached;
pub(crate) mod interface;
pub(crate) mod messages;
pub(crate) mod owner;
