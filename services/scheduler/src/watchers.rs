//! Tracks who must be notified when a run changes: the ingresses whose callers or workers are waiting, and the executor
//! that holds the run.
//!
//! An ingress repeats its request from time to time, in case the scheduler or the notification was lost. A holder is
//! notified repeatedly until it has read the new history.

use std::time::Duration;

use stepwell_ambient::{HashMap, HashSet};
use stepwell_engine::State;
use stepwell_model::messages::{
    ActionRequest, ExecutorNotification, GetRun, IngressNotification, SchedulerCommand, Watch,
};
use stepwell_model::{Name, NodeId, Phase, Position, Run, RunId, Shard, Timestamp};
use tokio::time::Instant;

use crate::notifications::Notifications;

const POLLER_GONE_AFTER: Duration = Duration::from_secs(10);

pub struct Watchers {
    ingresses: HashMap<RunId, Vec<(NodeId, Watch)>>,
    /// The holders that have not read their run's new history events yet.
    holders_behind: HashSet<(NodeId, RunId)>,
    /// For each organization and task queue, the ingresses that poll it and the time of the last poll.
    pollers: HashMap<(Name, Name), (HashSet<NodeId>, Instant)>,
    /// For each organization, the ingress that last requested its unread signals.
    settlers: HashMap<Name, NodeId>,
}

pub fn holder(run: &Run) -> Option<NodeId> {
    if let Phase::Claimed { holder, .. } = run.phase { Some(holder.executor) } else { None }
}

impl Watchers {
    /// Plans to notify the current holders, because the previous leader may have had notifications pending for them.
    pub fn new(state: &State) -> Self {
        let held = state.active_runs().filter(|run| run.state.is_some()).filter_map(|run| Some((holder(run)?, run.id)));
        Self {
            ingresses: HashMap::default(),
            holders_behind: held.collect(),
            pollers: HashMap::default(),
            settlers: HashMap::default(),
        }
    }

    /// Notes what the command's sender waits for, and returns the run that it wants to watch. For a start, that is the
    /// run which the command may create. Call this before the command is decided.
    pub fn before(&mut self, command: &SchedulerCommand, sender: NodeId, state: &State) -> Option<(RunId, Watch)> {
        match command {
            SchedulerCommand::ActionRequest(ActionRequest { id, watch: true, .. }) => Some((*id, Watch::Answer)),
            SchedulerCommand::GetRun(GetRun { organization, target, watch: Some(watch) }) => {
                Some((state.find(organization, target)?.id, *watch))
            }
            SchedulerCommand::TakeTasks(take) => {
                let pollers = self.pollers.entry((take.organization.clone(), take.queue.clone()));
                let (ingresses, polled_at) = pollers.or_insert_with(|| (HashSet::default(), Instant::now()));
                ingresses.insert(sender);
                *polled_at = Instant::now();
                None
            }
            SchedulerCommand::GetUnreadSignals(get) => {
                self.settlers.insert(get.organization.clone(), sender);
                None
            }
            SchedulerCommand::GetHistory(get) => {
                self.holders_behind.remove(&(sender, get.run));
                None
            }
            _ => None,
        }
    }

    pub fn add(&mut self, run: RunId, ingress: NodeId, watch: Watch) {
        let watchers = self.ingresses.entry(run).or_default();
        if !watchers.contains(&(ingress, watch)) {
            watchers.push((ingress, watch));
        }
    }

    pub fn changed(&mut self, run: &Run, state: &State, notifications: &mut Notifications) {
        let Some(watchers) = self.ingresses.get_mut(&run.id) else { return };
        for (ingress, _) in watchers.extract_if(.., |(_, watch)| watch.is_due(run)) {
            // A closed run, which is the usual case, has nothing to add or leave out, so it is sent without a copy.
            if run.is_open() {
                notifications
                    .notify_ingress(ingress, IngressNotification::Run(&state.run_for_ingress(run, Timestamp::now())))
            } else {
                notifications.notify_ingress(ingress, IngressNotification::Run(run))
            }
        }
        if watchers.is_empty() {
            self.ingresses.remove(&run.id);
        }
    }

    /// Notifies the ingresses that wait for a run, because they may receive the run before the next reply on their link
    /// tells them that the secrets have changed.
    pub fn secrets_changed(&self, shard: Shard, position: Position, notifications: &mut Notifications) {
        let waiting: HashSet<NodeId> = self.ingresses.values().flatten().map(|(ingress, _)| *ingress).collect();
        for ingress in waiting {
            notifications.notify_ingress(ingress, IngressNotification::SecretsChanged { shard, position });
        }
    }

    pub fn has_tasks(&mut self, queue: (Name, Name), notifications: &mut Notifications) {
        for ingress in self.pollers.remove(&queue).into_iter().flat_map(|(ingresses, _)| ingresses) {
            notifications.notify_ingress(
                ingress,
                IngressNotification::Tasks { organization: queue.0.clone(), queue: queue.1.clone() },
            );
        }
    }

    /// Notifies one ingress, which is enough. It needs no further notification until it has requested the signals
    /// again.
    pub fn has_unread_signals(&mut self, organization: Name, notifications: &mut Notifications) {
        if let Some(ingress) = self.settlers.remove(&organization) {
            notifications.notify_ingress(ingress, IngressNotification::UnreadSignals(organization));
        }
    }

    pub fn notify_holder(&mut self, executor: NodeId, run: RunId, notifications: &mut Notifications) {
        self.holders_behind.insert((executor, run));
        notifications.notify_executor(executor, ExecutorNotification::HistoryExtended(run));
    }

    /// Repeats the pending notifications to holders. An executor that has lost its run is notified one last time,
    /// although it would also find out from its next report.
    pub fn remind(&mut self, state: &State, notifications: &mut Notifications) {
        self.pollers.retain(|_, (_, polled_at)| polled_at.elapsed() < POLLER_GONE_AFTER);
        self.holders_behind.retain(|&(executor, run)| {
            notifications.notify_executor(executor, ExecutorNotification::HistoryExtended(run));
            state.run(run).and_then(holder) == Some(executor)
        });
    }
}
