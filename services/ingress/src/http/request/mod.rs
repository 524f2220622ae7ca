//! Reading a request: who sent it, and what its path, query and body say.

pub(super) mod auth;
pub(super) mod bodies;
pub(super) mod filter;
pub(super) mod input;
pub(super) mod posted;
pub(super) mod sessions;
