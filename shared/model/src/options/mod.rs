//! Options as users write them in JSON. Records store the options that outlast a request.

pub(crate) mod admission;
pub(crate) mod limits;
pub(crate) mod parse;
pub(crate) mod plan;
pub(crate) mod response;
pub(crate) mod run;
pub(crate) mod run_filter;
pub(crate) mod triggers;
pub(crate) mod webhook;
