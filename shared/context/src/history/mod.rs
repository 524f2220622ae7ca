//! Reading the history, adding to it, and delivering its results to the code in order.

pub(crate) mod deliveries;
pub(crate) mod inbox;
pub(crate) mod outbox;
pub(crate) mod replay;
