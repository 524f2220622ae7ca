//! The types that all parts of Stepwell share: the messages between services, and the records that they store.
//!
//! Before you change a type that is stored or sent, read the rules in [`codec`].

pub mod access;
pub mod action;
pub mod bundle;
pub mod codec;
pub mod command;
pub mod content;
pub mod overview;
pub mod query;
pub mod task;
pub mod time;

mod announcement;
mod ask;
mod batch;
mod catalog;
mod causes;
mod cell;
mod check;
mod cron;
mod effects;
mod event;
mod fact;
mod failure;
mod fields;
mod fingerprint;
mod id;
mod json_tokens;
mod keys;
mod limits;
mod line;
mod names;
mod options;
mod plan;
mod response;
mod retention;
mod run;
mod run_filter;
mod schedule;
mod secret_forms;
mod signals;
mod snapshot;
mod status;
mod terms;
mod testing;
mod ticks;
mod ties;
mod topic;
mod trace;
mod triggers;
mod value;
mod webhook;
mod weight;

#[cfg(test)]
mod cron_tests;
#[cfg(test)]
mod format_tests;
#[cfg(test)]
mod fuzz_tests;

pub use ask::*;
pub use batch::*;
pub use catalog::*;
pub use causes::{Cause, Causes};
pub use cell::*;
pub use check::*;
pub use cron::*;
pub use effects::{Changes, EffectStatus, Effects, EffectsReport, NeedsRelease, SideEffect, StepEffects};
pub use event::*;
pub use fact::*;
pub use failure::*;
pub use fields::*;
pub use fingerprint::*;
pub use id::*;
pub use json_tokens::*;
pub use keys::*;
pub use limits::*;
pub use line::*;
pub use names::*;
pub use options::*;
pub use plan::*;
pub use response::*;
pub use retention::*;
pub use run::*;
pub use schedule::*;
pub use secret_forms::*;
pub use signals::*;
pub use snapshot::*;
pub use status::*;
pub use terms::*;
pub use testing::*;
pub use ticks::*;
pub use ties::*;
pub use time::Timestamp;
pub use topic::*;
pub use trace::*;
pub use value::*;
pub use webhook::*;
pub use weight::*;

/// A short text that is cheap to copy, such as the name of an organization, a workflow or a step.
pub type Name = smol_str::SmolStr;

/// The organization that `stepwell dev` serves.
pub const DEFAULT_ORGANIZATION: Name = Name::new_inline("default");

/// The executor pool of every organization that has no pool of its own.
pub const DEFAULT_POOL: Name = Name::new_inline("default");

/// Returns the text that the API shows for a variant without fields, such as a status.
pub fn label(variant: impl serde::Serialize) -> String {
    match serde_json::to_value(variant) {
        Ok(serde_json::Value::String(text)) => text,
        other => unreachable!("only variants without fields have a label, not {other:?}"),
    }
}
