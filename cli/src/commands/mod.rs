//! The commands.

pub mod backup;
pub mod bootstrap;
pub mod dev;
pub mod doctor;
pub mod project;
pub mod read;
pub mod run;
pub mod serve;
pub mod workflows;
