//! What an attempt does outside the run: requests, `state` and secrets.

pub(crate) mod http;
pub(crate) mod masks;
pub(crate) mod reads;
pub(crate) mod repeats;
pub(crate) mod requests;
pub(crate) mod secrets;
pub(crate) mod state;
