//! The scheduler's rules, with no I/O, no clock and no async.
//!
//! [`decide`] and [`tick`] turn a command or the passing of time into events and change nothing. [`State::apply`]
//! changes the state by an event and reads no settings, so whoever applies the same journal has the same state.

mod catalog;
mod claim;
mod read;
mod rebuild;
mod report;
mod start;
mod starts;
mod state;
mod tick;
mod trigger;

#[cfg(test)]
mod tests;

use stepwell_model::command::{Command, Reply};
use stepwell_model::{Event, Limits, NodeId, Timestamp};

pub use rebuild::settle;
pub use state::{Counts, State};
pub use tick::{Due, tick};

/// What a decision depends on besides the state.
pub struct Context<'a> {
    pub now: Timestamp,
    pub limits: &'a Limits,
    /// Whether an executor has been silent during time in which the scheduler could have heard it.
    pub is_silent: &'a dyn Fn(NodeId) -> bool,
    /// New runs must wait a moment for the store.
    pub holds_starts: bool,
}

/// The reply may be sent once the events, and all before them, are synced.
pub fn decide(state: &State, command: Command, context: &Context) -> (Vec<Event>, Reply) {
    let mut events = Vec::new();
    let reply = match command {
        Command::Start(start) => Reply::Start(start::decide(state, start, context, &mut events)),
        Command::Trigger(trigger) => Reply::Trigger(trigger::decide(state, trigger, context, &mut events)),
        Command::Deploy(deploy) => Reply::Deploy(state.catalog.deploy(deploy, context.now, &mut events)),
        Command::SetPaused(change) => Reply::SetPaused(state.catalog.set_paused(change, &mut events)),
        Command::AddKey(key) => {
            state.catalog.add_key(key.0, context.limits.shards, &mut events);
            Reply::AddKey(())
        }
        Command::Claim(claim) => Reply::Claim(claim::decide(state, claim, context, &mut events)),
        Command::Report(report) => Reply::Report(report::decide(state, report, context, &mut events)),
        Command::GetRun(get) => Reply::GetRun(read::run(state, &get)),
        Command::GetHistory(get) => Reply::GetHistory(read::history(state, &get)),
        Command::GetKey(get) => Reply::GetKey(state.catalog.key(get.0)),
        Command::GetOpenRuns(get) => Reply::GetOpenRuns(read::open_runs(state, &get.0)),
        Command::GetOrganizations(_) => Reply::GetOrganizations(state.catalog.organizations()),
        Command::GetRebuild(_) => Reply::GetRebuild(state.rebuild),
        Command::GetWorkflows(get) => Reply::GetWorkflows(state.catalog.page(&get)),
        Command::GetLimits(_) => Reply::GetLimits(context.limits.clone()),
    };
    (events, reply)
}
