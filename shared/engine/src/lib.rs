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

use stepwell_model::messages::{Command, Reply};
use stepwell_model::{Digest, Event, Fact, FactKind, Limits, NodeId, Phase, Position, Run, RunId, Timestamp};

use crate::admission::queues::AdmissionState;
use crate::state::queries;

pub use runs::timers::Due;
pub use state::State;
pub use state::indexes::Counts;

/// What a decision depends on besides the state.
pub struct Context<'a> {
    pub now: Timestamp,
    /// The position of the commit that will hold the journal events.
    pub position: Position,
    pub limits: &'a Limits,
    /// Returns whether an executor has been silent during a time in which the scheduler could receive its messages.
    pub is_silent: &'a dyn Fn(NodeId) -> bool,
    /// The source of randomness for the ids and seeds of new runs.
    pub random: &'a dyn Fn() -> Digest,
    /// Whether new runs must wait a moment for the store to catch up.
    pub holds_starts: bool,
}

/// Makes decisions and applies them to the state. All the journal events of one call must reach the journal together or
/// not at all.
pub struct Decider<'a> {
    pub state: &'a mut State,
    pub context: Context<'a>,
    /// Receives each journal event just before it is applied.
    pub journal: &'a mut dyn FnMut(&Event, &State),
}

impl Decider<'_> {
    /// Carries out a command. The caller may send the reply once the command's journal events, and all earlier ones,
    /// are synced.
    pub fn decide(&mut self, command: Command) -> Reply {
        let state = &*self.state;
        let reply = match command {
            Command::Act(request) => Reply::Act(self.handle_action(request)),
            Command::Trigger(trigger) => Reply::Trigger(self.handle_trigger(trigger)),
            Command::Claim(claim) => Reply::Claim(self.claim(claim)),
            Command::Report(report) => Reply::Report(self.report(report)),
            Command::TakeTasks(take) => Reply::TakeTasks(self.take_tasks(take)),
            Command::ReportTask(task) => Reply::ReportTask(self.report_task(&task.organization, task.id, task.report)),
            Command::GetQueues(get) => Reply::GetQueues(state.queues(&get.0, self.context.now)),
            Command::GetOverview(get) => Reply::GetOverview(queries::overview(state, get.0)),
            Command::AdvanceBatch(advance) => Reply::AdvanceBatch(self.advance_batch(advance)),
            Command::SetOrganization(change) => Reply::SetOrganization(self.set_organization(change)),
            Command::GetOrganization(get) => Reply::GetOrganization(state.organizations.get(&get.0).clone()),
            Command::AddKey(key) => {
                self.add_key(key.0);
                Reply::AddKey(())
            }
            Command::CreateKey(key) => Reply::CreateKey(self.create_key(key.0)),
            Command::RevokeKey(revoke) => Reply::RevokeKey(self.revoke_key(revoke)),
            Command::GetKeys(get) => Reply::GetKeys(state.keys.list(&get.0)),
            Command::CreateOrganization(create) => Reply::CreateOrganization(self.create_organization(create)),
            Command::SetNatsPassword(change) => Reply::SetNatsPassword(self.set_nats_password(change)),
            Command::GetNatsUser(get) => Reply::GetNatsUser(state.nats_users.get(&get.0).cloned()),
            Command::ConfirmCredential(confirm) => {
                self.confirm_credential(confirm);
                Reply::ConfirmCredential(())
            }
            Command::SetSecret(change) => Reply::SetSecret(self.set_secret(change)),
            Command::GetSecretNames(get) => Reply::GetSecretNames(state.secrets.names(&get.0)),
            Command::GetSecretValues(get) => Reply::GetSecretValues(state.page_of_secret_values(&get)),
            Command::ReadSecret(read) => Reply::ReadSecret(state.read_secret(&read)),
            Command::GetRun(get) => {
                Reply::GetRun(state.find(&get.organization, &get.target).map(|run| state.shown(run, self.context.now)))
            }
            Command::GetHistory(get) => Reply::GetHistory(queries::history(state, get.run, get.from)),
            Command::GetState(get) => Reply::GetState(state.writes.since_recorded(&get.0)),
            Command::GetApprovals(get) => Reply::GetApprovals(queries::approvals(state, &get)),
            Command::GetBatches(get) => Reply::GetBatches(state.batches.list(&get)),
            Command::GetSchedules(get) => Reply::GetSchedules(state.indexes.schedules.page(&get.0)),
            Command::InformTicks(inform) => Reply::InformTicks(self.inform_ticks(inform)),
            Command::GetLeftovers(get) => Reply::GetLeftovers(state.leftovers.page(&get)),
            Command::SettleLeftovers(settle) => Reply::SettleLeftovers(self.settle_leftovers(settle)),
            Command::GetVersion(get) => {
                Reply::GetVersion(state.catalog.version(&get.organization, &get.workflow, &get.version).cloned())
            }
            Command::GetKey(get) => Reply::GetKey(state.key(get.0)),
            Command::GetOpenRuns(get) => Reply::GetOpenRuns(queries::open_runs(state, &get.0, self.context.now)),
            Command::GetOrganizations(_) => Reply::GetOrganizations(state.catalog.organizations()),
            Command::GetRedos(get) => Reply::GetRedos(get.runs.iter().map(|run| state.recent_redos(*run)).collect()),
            Command::GetRebuild(_) => Reply::GetRebuild(state.rebuild),
            Command::GetWorkflows(get) => Reply::GetWorkflows(state.catalog.page(&get, self.context.now)),
            Command::GetVersions(get) => {
                let workflow = state.catalog.workflow(&get.organization, &get.workflow);
                Reply::GetVersions(workflow.map(|workflow| workflow.newest_versions()).unwrap_or_default())
            }
            Command::GetPins(get) => {
                Reply::GetPins(state.catalog.workflow(&get.organization, &get.workflow).map(|workflow| workflow.pins.clone()))
            }
            Command::GetWebhook(get) => Reply::GetWebhook(state.webhook(&get.organization, &get.workflow)),
            Command::GetShard(get) => Reply::GetShard(state.catalog.shard_of(&get.0)),
            Command::GetLimits(_) => Reply::GetLimits(self.context.limits.clone()),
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
    pub fn emit(&mut self, event: Event) {
        (self.journal)(&event, self.state);
        self.state.apply(event, self.context.position);
    }

    /// Appends events to a run's history, and puts the run into an admission queue if they make it ready. Does nothing
    /// if the run has ended, which may have happened earlier in the same decision.
    fn extend(&mut self, id: RunId, facts: Vec<Fact>) {
        let Some(run) = self.state.open_run(id) else { return };
        if facts.is_empty() {
            return;
        }
        let index = run.length;
        let before = AdmissionState::of(run);
        let was_delayed = matches!(run.phase, Phase::Delayed(_));
        let was_ready = self.state.wants_executor(run);
        self.emit(Event::Run { id, index, facts });
        let run = self.run(id);
        // A paused run enters its queue when it is resumed. But a run whose delay has just ended enters it even while
        // paused, or it would bypass the first admission gates.
        if run.phase == Phase::Ready && !was_ready && (was_delayed || !run.ties().paused) {
            self.enqueue(id, before, was_delayed);
        }
    }

    /// Appends events with the current time to a run's history.
    fn note(&mut self, id: RunId, kinds: impl IntoIterator<Item = FactKind>) {
        self.extend(id, kinds.into_iter().map(|kind| Fact { at: self.context.now, kind }).collect());
    }

    /// Returns a run that this decision has already seen.
    fn run(&self, id: RunId) -> &Run {
        self.state.run(id).expect("no run is forgotten during a decision")
    }

    fn new_id(&self) -> RunId {
        RunId::at(self.context.now, (self.context.random)())
    }
}
