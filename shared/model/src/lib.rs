//! The vocabulary of Stepwell: what services say to each other, and what they store.
//!
//! Stored types are encoded by position (see [`codec`]). To keep old data readable, add fields at the end with
//! `#[serde(default)]`, add variants freely, and never rename a variant or reorder fields.

pub mod bundle;
pub mod codec;
pub mod command;
pub mod query;
pub mod time;

mod catalog;
mod event;
mod fact;
mod failure;
mod id;
mod limits;
mod run;
mod snapshot;
mod trace;
mod value;

#[cfg(test)]
mod format_tests;

pub use catalog::*;
pub use event::*;
pub use fact::*;
pub use failure::*;
pub use id::*;
pub use limits::*;
pub use run::*;
pub use snapshot::*;
pub use time::Timestamp;
pub use trace::*;
pub use value::*;

/// A short text that is cheap to copy: the name of an organization, a workflow, a step and the like.
pub type Name = smol_str::SmolStr;

/// The organization that `stepwell dev` serves.
pub const DEFAULT_ORGANIZATION: Name = Name::new_inline("default");

/// The text by which the API knows a variant without fields, such as a status.
pub fn label(variant: impl serde::Serialize) -> String {
    match serde_json::to_value(variant) {
        Ok(serde_json::Value::String(text)) => text,
        other => unreachable!("only variants without fields have a label, not {other:?}"),
    }
}
