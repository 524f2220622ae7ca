//! Parses a request: its caller, path, query string and body.

pub(super) mod api_request;
pub(super) mod auth;
pub(super) mod bodies;
pub(super) mod filter;
pub(super) mod input;
pub(super) mod sessions;
