//! The routes through which agents use workflows as tools.

pub(super) mod mcp;
pub(super) mod tools;
