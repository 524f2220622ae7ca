//! The scheduler's rules, with no I/O, no clock and no async.
//!
//! A [`Decider`] turns a scheduler command, or the passing of time, into journal events. It changes the [`State`] only
//! by applying those events, and [`State::apply`] reads no settings. So every process that applies the same journal has
//! the same state.
//!
//! Start reading at [`Decider::decide`]. Each folder covers one subject and adds that subject's methods to [`Decider`]
//! and [`State`]. The engine cannot read the store. When a decision needs stored data, it rejects the command with a
//! lookup request, and the sender repeats the command with the lookup result.

mod actions;
mod admission;
mod catalog;
mod organizations;
mod recovery;
mod runs;
mod schedules;
mod state;
mod tasks;
mod triggers;

#[cfg(test)]
mod tests;

use stepwell_model::messages::{Reply, SchedulerCommand};
use stepwell_model::{
    Digest, HistoryEvent, HistoryEventKind, JournalEvent, Limits, NodeId, Phase, Position, Run, RunId, Timestamp,
};

use crate::admission::queues::AdmissionState;
use crate::state::queries;

pub use runs::timers::Due;
pub use state::State;
pub use state::indexes::Counts;

/// What a decision depends on besides the state.
pub struct DecisionContext<'a> {
    pub now: Timestamp,
    /// The position of the commit that will hold the journal events.
    pub position: Position,
    pub limits: &'a Limits,
    /// Returns whether an executor has been silent during a time in which the scheduler could receive its messages.
    pub is_silent: &'a dyn Fn(NodeId) -> bool,
    /// The source of randomness for the ids and seeds of new runs.
    pub random: &'a dyn Fn() -> Digest,
    /// Whether new runs must wait a moment for the store to catch up.
    pub delays_starts: bool,
}

/// Makes decisions and applies them to the state. All the journal events of one call must reach the journal together or
/// not at all.
pub struct Decider<'a> {
    pub state: &'a mut State,
    pub context: DecisionContext<'a>,
    /// Receives each journal event just before it is applied.
    pub journal: &'a mut dyn FnMut(&JournalEvent, &State),
}

impl Decider<'_> {
    /// Carries out a command. The caller may send the reply once the command's journal events, and all earlier ones,
    /// are synced.
    pub fn decide(&mut self, command: SchedulerCommand) -> Reply {
        let state = &*self.state;
        let reply = match command {
            SchedulerCommand::ActionRequest(request) => Reply::ActionRequest(self.handle_action(request)),
            SchedulerCommand::Trigger(trigger) => Reply::Trigger(self.handle_trigger(trigger)),
            SchedulerCommand::Claim(claim) => Reply::Claim(self.claim(claim)),
            SchedulerCommand::Report(report) => Reply::Report(self.report(report)),
            SchedulerCommand::TakeTasks(take) => Reply::TakeTasks(self.take_tasks(take)),
            SchedulerCommand::ReportTask(task) => {
                Reply::ReportTask(self.report_task(&task.organization, task.id, task.report))
            }
            SchedulerCommand::GetQueues(get) => Reply::GetQueues(state.queues(&get.0, self.context.now)),
            SchedulerCommand::GetOverview(get) => Reply::GetOverview(queries::overview(state, get.0)),
            SchedulerCommand::AdvanceBatch(advance) => Reply::AdvanceBatch(self.advance_batch(advance)),
            SchedulerCommand::SetOrganization(change) => Reply::SetOrganization(self.set_organization(change)),
            SchedulerCommand::GetOrganization(get) => Reply::GetOrganization(state.organizations.get(&get.0).clone()),
            SchedulerCommand::AddKey(key) => {
                self.add_key(key.0);
                Reply::AddKey(())
            }
            SchedulerCommand::CreateKey(key) => Reply::CreateKey(self.create_key(key.0)),
            SchedulerCommand::RevokeKey(revoke) => Reply::RevokeKey(self.revoke_key(revoke)),
            SchedulerCommand::GetKeys(get) => Reply::GetKeys(state.keys.list(&get.0)),
            SchedulerCommand::CreateOrganization(create) => Reply::CreateOrganization(self.create_organization(create)),
            SchedulerCommand::SetNatsPassword(change) => Reply::SetNatsPassword(self.set_nats_password(change)),
            SchedulerCommand::GetNatsUser(get) => Reply::GetNatsUser(state.nats_users.get(&get.0).cloned()),
            SchedulerCommand::ConfirmCredential(confirm) => {
                self.confirm_credential(confirm);
                Reply::ConfirmCredential(())
            }
            SchedulerCommand::SetSecret(change) => Reply::SetSecret(self.set_secret(change)),
            SchedulerCommand::GetSecretNames(get) => Reply::GetSecretNames(state.secrets.names(&get.0)),
            SchedulerCommand::GetSecretValues(get) => Reply::GetSecretValues(state.page_of_secret_values(&get)),
            SchedulerCommand::ReadSecret(read) => Reply::ReadSecret(state.read_secret(&read)),
            SchedulerCommand::GetRun(get) => Reply::GetRun(
                state.find(&get.organization, &get.target).map(|run| state.run_for_ingress(run, self.context.now)),
            ),
            SchedulerCommand::GetHistory(get) => Reply::GetHistory(queries::history(state, get.run, get.from)),
            SchedulerCommand::GetState(get) => Reply::GetState(state.writes.since_recorded(&get.0)),
            SchedulerCommand::GetApprovals(get) => Reply::GetApprovals(queries::approvals(state, &get)),
            SchedulerCommand::GetBatches(get) => Reply::GetBatches(state.batches.list(&get)),
            SchedulerCommand::GetSchedules(get) => Reply::GetSchedules(state.indexes.schedules.page(&get.0)),
            SchedulerCommand::ProvideTickLookups(inform) => {
                Reply::ProvideTickLookups(self.provide_tick_lookups(inform))
            }
            SchedulerCommand::GetUnreadSignals(get) => Reply::GetUnreadSignals(state.unread_signals.page(&get)),
            SchedulerCommand::SettleUnreadSignals(settle) => {
                Reply::SettleUnreadSignals(self.settle_unread_signals(settle))
            }
            SchedulerCommand::GetVersion(get) => {
                Reply::GetVersion(state.catalog.version(&get.organization, &get.workflow, &get.version).cloned())
            }
            SchedulerCommand::GetKey(get) => Reply::GetKey(state.key(get.0)),
            SchedulerCommand::GetOpenRuns(get) => {
                Reply::GetOpenRuns(queries::open_runs(state, &get.0, self.context.now))
            }
            SchedulerCommand::GetOrganizations(_) => Reply::GetOrganizations(state.catalog.organizations()),
            SchedulerCommand::GetDerivedRuns(get) => {
                Reply::GetDerivedRuns(get.runs.iter().map(|run| state.recent_derived_runs(*run)).collect())
            }
            SchedulerCommand::GetRebuild(_) => Reply::GetRebuild(state.rebuild),
            SchedulerCommand::GetWorkflows(get) => Reply::GetWorkflows(state.catalog.page(&get, self.context.now)),
            SchedulerCommand::GetVersions(get) => {
                let workflow = state.catalog.workflow(&get.organization, &get.workflow);
                Reply::GetVersions(workflow.map(|workflow| workflow.newest_versions()).unwrap_or_default())
            }
            SchedulerCommand::GetPins(get) => Reply::GetPins(
                state.catalog.workflow(&get.organization, &get.workflow).map(|workflow| workflow.pins.clone()),
            ),
            SchedulerCommand::GetWebhook(get) => Reply::GetWebhook(state.webhook(&get.organization, &get.workflow)),
            SchedulerCommand::GetShard(get) => Reply::GetShard(state.catalog.shard_of(&get.0)),
            SchedulerCommand::GetLimits(_) => Reply::GetLimits(self.context.limits.clone()),
        };
        self.finish_decision();
        reply
    }

    fn finish_decision(&mut self) {
        self.admit();
        while self.break_deadlock() {
            self.admit();
        }
    }

    /// Writes an event to the journal and applies it to the state.
    pub fn emit(&mut self, event: JournalEvent) {
        (self.journal)(&event, self.state);
        self.state.apply(event, self.context.position);
    }

    /// Appends events to a run's history, and puts the run into an admission queue if they make it ready. Does nothing
    /// if the run has ended, which may have happened earlier in the same decision.
    fn extend(&mut self, id: RunId, events: Vec<HistoryEvent>) {
        let Some(run) = self.state.open_run(id) else { return };
        if events.is_empty() {
            return;
        }
        let index = run.length;
        let before = AdmissionState::of(run);
        let was_delayed = matches!(run.phase, Phase::Delayed(_));
        let was_ready = self.state.wants_executor(run);
        self.emit(JournalEvent::Run { id, index, events });
        let run = self.run(id);
        // A paused run enters its queue when it is resumed. But a run whose delay has just ended enters it even while
        // paused, or it would bypass the first admission gates.
        if run.phase == Phase::Ready && !was_ready && (was_delayed || !run.state().paused) {
            self.enqueue(id, before, was_delayed);
        }
    }

    /// Appends events with the current time to a run's history.
    fn append_history(&mut self, id: RunId, kinds: impl IntoIterator<Item = HistoryEventKind>) {
        self.extend(id, kinds.into_iter().map(|kind| HistoryEvent { at: self.context.now, kind }).collect());
    }

    /// Returns a run that this decision has already seen.
    fn run(&self, id: RunId) -> &Run {
        self.state.run(id).expect("no run is forgotten during a decision")
    }

    fn new_id(&self) -> RunId {
        RunId::at(self.context.now, (self.context.random)())
    }
}
