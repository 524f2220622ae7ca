//! The commands.

pub mod approvals;
pub mod backup;
pub mod batches;
pub mod bootstrap;
pub mod connected;
pub mod control;
pub mod credentials;
pub mod dead_letters;
pub mod dev;
pub mod doctor;
pub mod keys;
pub mod listen;
pub mod logs;
pub mod mcp;
pub mod messages;
pub mod orgs;
pub mod pins;
pub mod project;
pub mod publish;
mod redeploy;
pub mod reset_or_rerun;
pub mod run;
pub mod runs;
pub mod schedules;
pub mod secrets;
pub mod serve;
pub mod show;
pub mod test;
pub mod workflows;

/// Builds the list of examples at the end of a command's help.
macro_rules! examples {
    ($($arguments:literal),+ $(,)?) => {
        concat!("Examples:", $("\n  stepwell ", $arguments),+)
    };
}
pub(crate) use examples;
