//! The logic of one run under one claim: replay, retries, waits and side effects. This crate does no I/O and does not
//! depend on the workflow's language.
//!
//! Three parties share a [`RunContext`], and each has an interface of its own.
//!
//! - The workflow's code runs in a [`Guest`]. It receives [`Action`]s and calls the [`WorkflowApi`].
//! - The *driver* gives the guest time slices through an [`AttachedGuest`]. It reports the run's [`Output`] to the
//!   scheduler and passes on what the scheduler adds, through the [`DriverApi`].
//! - The *transport* carries HTTP requests once the events before them are committed, and calls the [`TransportApi`].
//!
//! Most of the tests are in the crates `sandbox` and `testkit`, where they are written as workflows.

mod api;
mod context;
mod guest;
mod history;
mod inherit;
mod io;
mod lifecycle;
mod run;
mod steps;

pub use api::driver::{DriverApi, DriverHandle};
pub use api::transport::{TransportApi, TransportHandle};
pub use api::workflow::{WorkflowApi, WorkflowHandle};
pub use context::RunContext;
pub use guest::attached::{AttachedGuest, Idle, SliceEnd};
pub use guest::interface::{Guest, GuestStatus};
pub use guest::messages::{Action, Call, GuestMessage, Handle, IoResult, Json, Operation, StepCall};
pub use guest::owner::{Owner, outside_step};
pub use history::deliveries::HistorySize;
pub use history::outbox::Output;
pub use inherit::unread::{SignalOutcome, SortedSignal, next_input, sort_signals, with_inheritance};
pub use inherit::{effects_repeated_by_reset, inheritance_due, inherited};
pub use io::http::{Head, Outbound, Redirect, Request};
pub use run::usage::CpuAllowance;
pub use steps::commands::Preparation;
pub use steps::rate_limit::RateLimit;
pub use steps::retry::{StepOptions, Thrown};
pub use stepwell_model::Retry;
