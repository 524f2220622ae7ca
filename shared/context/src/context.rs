//! The state of one run under one claim, and the loop that decides what its code does next.

use std::sync::Arc;
use std::time::Duration;

use stepwell_model::{Effects, HistoryEvent, HistoryEventKind, Limits, RunId, StepDefaults, Timestamp};

use crate::history::deliveries::Deliveries;
use crate::history::inbox::Inbox;
use crate::history::outbox::Outbox;
use crate::io::reads::Reads;
use crate::io::requests::Requests;
use crate::io::secrets::Secrets;
use crate::lifecycle::cancel::Cancels;
use crate::lifecycle::phase::Phase;
use crate::lifecycle::undo::Undos;
use crate::run::handlers::Handlers;
use crate::run::info::RunInfo;
use crate::run::keys::Keys;
use crate::run::logs::LogBudget;
use crate::run::memo::Memos;
use crate::run::usage::Usage;
use crate::steps::attempts::Attempts;
use crate::steps::calls::Calls;
use crate::steps::commands::Commands;
use crate::steps::open::OpenSteps;
use crate::steps::timers::Timers;
use crate::steps::waits::Waits;
use crate::{Action, Idle};

/// The state of one run while an executor holds its claim. Each field is a part that owns its state. A rule that
/// involves several parts is a method of the context, and is in the file of the part that it is mostly about.
pub struct RunContext {
    pub(crate) phase: Phase,
    pub(crate) cancels: Cancels,
    pub(crate) undos: Undos,

    pub(crate) run: RunInfo,
    pub(crate) usage: Usage,
    pub(crate) keys: Keys,
    pub(crate) handlers: Handlers,
    pub(crate) logs: LogBudget,
    pub(crate) memo: Memos,

    pub(crate) calls: Calls,
    pub(crate) steps: OpenSteps,
    pub(crate) attempts: Attempts,
    pub(crate) commands: Commands,
    pub(crate) waits: Waits,
    pub(crate) timers: Timers,

    pub(crate) requests: Requests,
    pub(crate) reads: Reads,
    pub(crate) secrets: Secrets,

    pub(crate) inbox: Inbox,
    pub(crate) deliveries: Deliveries,
    pub(crate) outbox: Outbox,
    /// The record of the run's side effects. Every event that is added to the history updates it.
    pub(crate) effects: Effects,
}

impl RunContext {
    /// Creates a context that is ready to replay `history`. The history must be complete, with all that the run
    /// inherits, and the values of its acceptance must be inline.
    pub fn new(
        id: RunId,
        history: Vec<HistoryEvent>,
        limits: Arc<Limits>,
        read_only: bool,
        step_defaults: Option<StepDefaults>,
    ) -> Self {
        let mut events = history.into_iter();
        let Some(HistoryEvent { at, kind: HistoryEventKind::Accepted(acceptance) }) = events.next() else {
            unreachable!("a history begins with its acceptance")
        };
        let mut context = Self {
            phase: Phase::Running,
            cancels: Cancels::default(),
            undos: Undos::default(),
            run: RunInfo::new(id, acceptance, limits, read_only, step_defaults.unwrap_or_default()),
            usage: Usage::default(),
            keys: Keys::default(),
            handlers: Handlers::default(),
            logs: LogBudget::default(),
            memo: Memos::default(),
            calls: Calls::default(),
            steps: OpenSteps::default(),
            attempts: Attempts::new(at),
            commands: Commands::default(),
            waits: Waits::default(),
            timers: Timers::default(),
            requests: Requests::default(),
            reads: Reads::default(),
            secrets: Secrets::default(),
            inbox: Inbox::default(),
            deliveries: Deliveries::new(at),
            outbox: Outbox::default(),
            effects: Effects::default(),
        };
        context.read_history(events);
        context
    }

    /// Returns the guest's next action, or the reason why there is none.
    pub(crate) fn next_action(&mut self, now: Timestamp) -> Result<Action, Idle> {
        self.fail_unanswered_reader(now);
        loop {
            if self.phase.is_released() {
                return self.handlers.start_query().ok_or(Idle::Released);
            }
            // Nothing new happens until the code has caught up with its history.
            if self.is_replaying() || self.deliveries.has_update_first() {
                return self.deliver_next(now);
            }
            let message_at = if self.deliveries.is_empty() { self.inbox.next_at() } else { None };
            if message_at.is_none()
                && let Some(action) = self.start_attempt(now)
            {
                return Ok(action);
            }
            if self.phase.is_released() {
                continue;
            }
            if !self.deliveries.is_empty() {
                return self.deliver_next(now);
            }
            // After a pause, timers and inbox messages are handled in the order of their times.
            if let Some(timer) = self.timers.pop_due(message_at.map_or(now, |at| at.min(now))) {
                self.fire_timer(timer, now);
            } else if message_at.is_some() {
                self.handle_inbox_message(now);
            } else if self.attempts.is_empty() && (!self.commands.expects_answers() || self.phase.is_winding_down()) {
                self.suspend(now);
            } else if !self.fail_stuck_attempt(now) {
                return Err(Idle::Until(self.timers.next().unwrap_or(now + Duration::from_secs(60))));
            }
        }
    }

    /// Adds an event to the history, unless the claim has already recorded its last event.
    pub(crate) fn record(&mut self, kind: HistoryEventKind, at: Timestamp) {
        if !self.phase.is_released() {
            self.effects.apply(&kind);
            self.outbox.add_event(HistoryEvent { at, kind });
        }
    }
}
