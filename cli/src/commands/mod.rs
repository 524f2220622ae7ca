//! The commands.

pub mod dev;
pub mod project;
pub mod read;
pub mod run;
pub mod serve;
